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
// One that keeps such a connection in a pool would otherwise hold its place.
const lingerTime = 10 * time.Second

func (g *Guest) networkRoutes(routes map[string]handler) {
	if g.options.Resolver == "" {
		return
	}
	g.egressRoutes(routes, g.processes.SetEnv)
	resulting(routes, func(ctx context.Context, request *link.RunImageTool) (any, error) {
		return g.askTool(ctx, request.Argv)
	})
}

func (g *Guest) egressRoutes(routes map[string]handler, setEnv func([]string)) {
	n := network.New(network.Options{Resolver: g.options.Resolver, Dir: g.options.Scratch, Env: g.options.Env, SetEnv: setEnv})
	streaming(routes, n.Serve)
	streaming(routes, func(request *link.AcceptConnection, stream *link.Stream) {
		n.TakeConnection(request.ID, func(conn *net.TCPConn) { splice(stream, conn, lingerTime) })
	})
}

// imageOnly drops from an environment all that leads to a place where a sandbox writes.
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

func (g *Guest) askTool(ctx context.Context, argv []string) (link.ToolOutput, error) {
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
