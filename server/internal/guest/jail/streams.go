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

// serve must be called once the tool has started or failed to, and finish once no process
// is left. Output beyond the limit is dropped, since a kill could leave a change half made.
func (s *streams) serve(input string, limit int) (finish func() (stdout, stderr link.Output)) {
	s.pipes.CloseTheirs()
	var moving sync.WaitGroup
	moving.Go(func() {
		_, _ = io.WriteString(s.pipes.Ours[0], input)
		_ = s.pipes.Ours[0].Close()
	})
	var outputs [2]link.Output
	for i, pipe := range s.pipes.Ours[1:] {
		moving.Go(func() {
			outputs[i].Data, _ = io.ReadAll(io.LimitReader(pipe, int64(limit)))
			dropped, _ := io.Copy(io.Discard, pipe)
			outputs[i].Truncated = dropped > 0
		})
	}
	return func() (link.Output, link.Output) {
		moving.Wait()
		s.pipes.CloseOurs()
		return outputs[0], outputs[1]
	}
}
