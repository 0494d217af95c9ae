//go:build linux

package guest

import (
	"context"

	"github.com/carrel-dev/carrel/server/internal/guest/tracing"
	"github.com/carrel-dev/carrel/server/internal/guest/usage"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// handler answers one kind of request. The stream is closed when it returns.
type handler func(request protocol.Message, stream *link.Stream)

// routes lists the requests that may start a stream.
func (g *Guest) routes() map[string]handler {
	if g.options.Helper {
		return g.helperRoutes()
	} else if g.options.Worker {
		return g.workerRoutes()
	}
	routes := map[string]handler{}
	if g.options.Sidecar {
		streaming(routes, tracing.Unseal)
		return routes
	}
	streaming(routes, func(_ *link.Watch, s *link.Stream) { g.monitor.watch(s, g.terminals.List, g.AgentSocket.Now) })
	streaming(routes, func(*link.Shutdown, *link.Stream) { g.options.Shutdown() })
	meter := &usage.Meter{Cgroup: g.options.Cgroup}
	streaming(routes, func(_ *protocol.WatchStatus, s *link.Stream) { meter.Watch(s.Context(), s.Send) })
	replying(routes, g.terminals.Open)
	replying(routes, g.terminals.Rename)
	replying(routes, g.terminals.Close)
	streaming(routes, g.terminals.Attach)
	streaming(routes, g.commands.Run)
	g.fileRoutes(routes)
	g.gitRoutes(routes)
	g.dialRoutes(routes)
	g.networkRoutes(routes)
	g.heldRoute(routes)
	g.snapshotRoutes(routes)
	streaming(routes, g.AgentSocket.Accept)
	return routes
}

// pointerTo is a message as protocol.Decode returns it.
type pointerTo[M protocol.Message] interface {
	*M
	protocol.Message
}

func streaming[M protocol.Message, P pointerTo[M]](routes map[string]handler, handle func(P, *link.Stream)) {
	var kind M
	routes[kind.Type()] = func(m protocol.Message, stream *link.Stream) {
		if request, ok := m.(P); ok {
			handle(request, stream)
		}
	}
}

func replying[M protocol.Message, P pointerTo[M]](routes map[string]handler, reply func(P) protocol.Message) {
	streaming(routes, func(request P, stream *link.Stream) { _ = stream.Send(reply(request)) })
}

// resulting adds a request that is answered by link.Stream.Reply. The context
// ends if the server stops waiting.
func resulting[M protocol.Message, P pointerTo[M]](routes map[string]handler, work func(context.Context, P) (any, error)) {
	streaming(routes, func(request P, stream *link.Stream) { stream.Reply(work(stream.Context(), request)) })
}

func (g *Guest) dispatch(stream *link.Stream) {
	defer stream.Close()
	frame, err := stream.Next()
	if err != nil {
		return
	}
	if request, err := protocol.Decode(link.ToGuest, frame.Control); err == nil {
		if handle := g.handlers[request.Type()]; handle != nil {
			handle(request, stream)
			// Checkpoints scan all day, and change nothing.
			if _, scans := request.(*link.ScanTree); !scans {
				g.monitor.activity.fire()
			}
			return
		}
	}
	_ = stream.Send(protocol.Errorf(protocol.CodeRestartNeeded, "This sandbox does not know that request. Restart the session to update it."))
}
