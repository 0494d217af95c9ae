package app

import (
	"container/list"
	"net"
	"net/http"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/base/rawconn"
)

// maxIdleConns bounds a listener's connections that no handler is working for.
// Each may hold a whole header, and needs no credential to do so.
const maxIdleConns = 1024

// idleConns holds those connections. The oldest is closed to make room for the newest, so that
// clients which never finish a request cannot keep a user out.
type idleConns struct {
	limit int

	mu    sync.Mutex
	queue list.List // Of net.Conn.
	// elements has each connection that is still the server's, with nil while
	// a handler runs.
	elements map[net.Conn]*list.Element
}

// limitIdleConns closes a server's longest-waiting connection beyond limit. A connection
// counts again once its handler returns, since the rest of a body may never come.
func limitIdleConns(server *http.Server, limit int) {
	w := &idleConns{limit: limit, elements: map[net.Conn]*list.Element{}}
	server.ConnContext = rawconn.NewContext
	server.ConnState = w.onStateChange
	handler := server.Handler
	server.Handler = http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		conn := rawconn.FromContext(r.Context())
		w.set(conn, false)
		defer w.set(conn, true)
		handler.ServeHTTP(reply, r)
	})
}

func (w *idleConns) onStateChange(conn net.Conn, state http.ConnState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch state {
	case http.StateNew:
		w.enter(conn)
	case http.StateHijacked, http.StateClosed:
		w.forget(conn)
	}
}

func (w *idleConns) set(conn net.Conn, idle bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, ours := w.elements[conn]; !ours {
		return
	}
	w.forget(conn)
	w.elements[conn] = nil
	if idle {
		w.enter(conn)
	}
}

// enter must be called with w.mu held.
func (w *idleConns) enter(conn net.Conn) {
	w.elements[conn] = w.queue.PushBack(conn)
	if oldest, ok := w.queue.Front().Value.(net.Conn); ok && w.queue.Len() > w.limit {
		w.forget(oldest)
		_ = oldest.Close()
	}
}

// forget must be called with w.mu held.
func (w *idleConns) forget(conn net.Conn) {
	if element := w.elements[conn]; element != nil {
		w.queue.Remove(element)
	}
	delete(w.elements, conn)
}
