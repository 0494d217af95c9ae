//go:build linux

package guest

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// route answers one type of request. The stream is closed when handle returns.
type route struct {
	request    protocol.Message
	capability string
	handle     func(protocol.Message, *link.Stream)
}

// router is a table of routes, indexed.
type router struct {
	requests     []protocol.Message
	capabilities []string
	byType       map[string]route
}

func newRouter(table []route) router {
	r := router{byType: map[string]route{}}
	for _, entry := range table {
		if entry.capability != "" && !slices.Contains(r.capabilities, entry.capability) {
			r.capabilities = append(r.capabilities, entry.capability)
		}
		if entry.request != nil {
			r.requests = append(r.requests, entry.request)
			r.byType[entry.request.Type()] = entry
		}
	}
	return r
}

func (g *Guest) dispatch(stream *link.Stream) {
	defer stream.Close()
	frame, err := stream.Next()
	if err != nil {
		return
	}
	request, err := protocol.Decode(g.router.requests, frame.Control)
	if err != nil {
		_ = stream.Send(protocol.Errorf(protocol.CodeRestartNeeded,
			"This sandbox does not know that request. Restart the session to update it."))
		return
	}
	g.router.byType[request.Type()].handle(request, stream)
	// Checkpoints scan all day, and a scan changes nothing.
	if _, isScan := request.(*link.ScanTree); !isScan {
		g.monitor.activity.fire()
	}
}

func newRoute[M protocol.Message](capability string, handle func(*M, *link.Stream)) route {
	var request M
	return route{request, capability, func(decoded protocol.Message, stream *link.Stream) {
		if m, ok := any(decoded).(*M); ok {
			handle(m, stream)
		}
	}}
}

// call is a route whose handler returns the result. Its context ends if the server stops waiting.
func call[M link.Request[R], R any](handle func(context.Context, *M) (R, error)) route {
	var request M
	return newRoute(link.Capability(request), func(m *M, s *link.Stream) { s.Reply(handle(s.Context(), m)) })
}

// action is call for a request that has no result.
func action[M link.Request[link.NoResult]](handle func(context.Context, *M) error) route {
	var request M
	return newRoute(link.Capability(request), func(m *M, s *link.Stream) { s.Reply(nil, handle(s.Context(), m)) })
}

// upload is call for a request that is followed by data.
func upload[M link.Request[R], R any](handle func(io.Reader) (R, error)) route {
	var request M
	return newRoute(link.Capability(request), func(_ *M, s *link.Stream) { s.Reply(handle(link.NewPipe(s))) })
}

// stream is a route whose handler uses the stream itself.
func stream[M link.Request[link.Streamed]](handle func(*M, *link.Stream)) route {
	var request M
	return newRoute(link.Capability(request), handle)
}

// channel is stream for a request that the server forwards from a client.
func channel[M protocol.Message](handle func(*M, *link.Stream)) route {
	var request M
	forwarded, found := link.FindForwarded(request)
	if !found {
		panic(fmt.Sprintf("%s is not in the link's table of forwarded requests", request.Type()))
	}
	return newRoute(forwarded.Capability, handle)
}

// reply is channel for a request that is answered by one message.
func reply[M protocol.Message](handle func(*M) protocol.Message) route {
	return channel(func(m *M, s *link.Stream) { _ = s.Send(handle(m)) })
}
