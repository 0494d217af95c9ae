//go:build linux

package guest

import (
	"context"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/carrel-dev/carrel/server/internal/guest/network"
	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// lingerTime is how long a program may go on sending to a host that has finished.
// A program that keeps such a connection in a pool would otherwise use up the limit on connections.
const lingerTime = 10 * time.Second

// egressHandlers answer the requests that carry connections out of the container.
type egressHandlers struct{ *network.Network }

func newEgressHandlers(options Options, setEnv func([]string)) egressHandlers {
	return egressHandlers{network.New(network.Options{Resolver: options.Resolver, Dir: options.Scratch, Env: options.Env, SetEnv: setEnv})}
}

func (e egressHandlers) accept(request *link.AcceptConnection, stream *link.Stream) {
	e.TakeConnection(request.ID, func(conn *net.TCPConn) { splice(stream, conn, lingerTime) })
}

// imageOnly removes from an environment every value that names a folder which the sandbox can write to.
func imageOnly(env []string, writable ...string) (kept []string) {
	tainted := func(value string) bool {
		return slices.ContainsFunc(writable, func(dir string) bool { return dir != "" && strings.Contains(value, dir) })
	}
	for _, entry := range env {
		if search, isPath := strings.CutPrefix(entry, "PATH="); isPath {
			dirs := slices.DeleteFunc(filepath.SplitList(search), func(dir string) bool { return !filepath.IsAbs(dir) || tainted(dir) })
			kept = append(kept, "PATH="+strings.Join(dirs, ":"))
		} else if !tainted(entry) {
			kept = append(kept, entry)
		}
	}
	return append(kept, "HOME=/nonexistent", "GOTOOLCHAIN=local")
}

func (g *Guest) runImageTool(ctx context.Context, request *link.RunImageTool) (link.ToolOutput, error) {
	argv := request.Argv
	var out []byte
	pipes, err := process.NewPipes()
	if err != nil || len(argv) == 0 {
		return link.ToolOutput{}, protocol.Errorf(protocol.CodeUnavailable, "The tool could not be started.")
	}
	defer pipes.CloseOurs()
	env := imageOnly(g.env, g.options.Workspace, g.options.Home, g.options.Scratch)
	child, refused := g.processes.Start(process.Spec{Argv: argv, Dir: "/", Env: env, Stdio: pipes.Theirs})
	if pipes.CloseTheirs(); refused != nil {
		return link.ToolOutput{}, refused.Reason
	}
	defer context.AfterFunc(ctx, func() { child.Signal(syscall.SIGKILL) })()
	pipes.Ours[1].Output(child, process.PipeCapacity, func(p []byte) { out = append(out, p[:min(len(p), link.MaxToolOutput-len(out))]...) })
	if status := child.Wait(); status != 0 {
		return link.ToolOutput{}, protocol.Errorf(protocol.CodeConflict, "The tool ended with status %d.", status)
	}
	return link.ToolOutput{Text: string(out)}, nil
}
