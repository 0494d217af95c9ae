//go:build linux

package jail

import (
	"io"
	"os"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/internal/link"
)

// streams are a tool's standard input, output and error.
type streams struct {
	pipes  *process.Pipes
	theirs []uintptr
}

func openStreams() (*streams, error) {
	pipes, err := process.NewPipes()
	if err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	s := &streams{pipes: pipes}
	for _, fd := range pipes.Theirs {
		s.theirs = append(s.theirs, uintptr(fd))
	}
	return s, nil
}

// serve writes the input and collects the output. Call it once the tool has started or failed to, and call finish once
// no process is left. Output beyond the limit is dropped, since killing the tool could leave a change half made.
func (s *streams) serve(input string, limit int) (finish func() (stdout, stderr link.Output)) {
	s.pipes.CloseTheirs()
	var copying sync.WaitGroup
	copying.Go(func() {
		_, _ = io.WriteString(s.pipes.Ours[0], input)
		_ = s.pipes.Ours[0].Close()
	})
	var outputs [2]link.Output
	for i, pipe := range s.pipes.Ours[1:] {
		copying.Go(func() {
			outputs[i].Data, _ = io.ReadAll(io.LimitReader(pipe, int64(limit)))
			dropped, _ := io.Copy(io.Discard, pipe)
			outputs[i].Truncated = dropped > 0
		})
	}
	return func() (link.Output, link.Output) {
		copying.Wait()
		s.pipes.CloseOurs()
		return outputs[0], outputs[1]
	}
}
