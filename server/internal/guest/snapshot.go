//go:build linux

package guest

import (
	"bufio"
	"context"
	"io"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/guest/snapshot"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (g *Guest) snapshotRoutes(routes map[string]handler) {
	project := snapshot.Project{Dir: g.options.Workspace, MayChmod: g.options.Helper}
	var turn sync.Mutex // Each takes one of the guest's few threads.
	exchange := func(stream *link.Stream, work func(io.Reader, io.Writer) error) {
		turn.Lock()
		defer turn.Unlock()
		pipe := link.NewPipe(stream)
		out := bufio.NewWriterSize(pipe, protocol.MaxPayload)
		err := work(pipe, out)
		if err == nil {
			err = out.Flush()
		}
		stream.Reply(nil, err)
	}
	streaming(routes, func(request *link.ScanTree, stream *link.Stream) {
		exchange(stream, func(in io.Reader, out io.Writer) error { return project.Scan(stream.Context(), request, in, out) })
	})
	streaming(routes, func(request *link.ReadTree, stream *link.Stream) {
		exchange(stream, func(in io.Reader, out io.Writer) error { return project.Read(request, in, out) })
	})
	if g.options.Helper {
		streaming(routes, func(_ *link.ChangeTree, stream *link.Stream) { stream.Reply(project.Change(link.NewPipe(stream))) })
		streaming(routes, func(_ *link.FindOpen, stream *link.Stream) { stream.Reply(project.FindOpen(link.NewPipe(stream))) })
		return
	}
	resulting(routes, func(context.Context, *link.ListWriters) (any, error) { return project.Writers(), nil })
	resulting(routes, func(ctx context.Context, m *link.EndWriters) (any, error) {
		return nil, project.EndWriters(ctx, m.PIDs)
	})
}
