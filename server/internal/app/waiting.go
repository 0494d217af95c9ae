package app

import (
	"container/list"
	"net"
	"net/http"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/base/rawconn"
)

// maxWaiting bounds a listener's connections that no handler is working for.
// Each may hold a whole header, and needs no credential to do so.
const maxWaiting = 1024

// waiting holds those connections. The oldest makes way for the newest, so that
// a crowd that never ends a request cannot keep a user out.
type waiting struct {
	limit int

	mu    sync.Mutex
	queue list.List // Of net.Conn.
	// places has each connection that is still the server's, with nil while
	// a handler runs.
	places map[net.Conn]*list.Element
}

// boundWaiting closes a server's longest-waiting connection beyond limit. One
// waits again once its handler returns, since the rest of a body may never come.
func boundWaiting(server *http.Server, limit int) {
	w := &waiting{limit: limit, places: map[net.Conn]*list.Element{}}
	server.ConnContext = rawconn.NewContext
	server.ConnState = w.follow
	handler := server.Handler
	server.Handler = http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		conn := rawconn.FromContext(r.Context())
		w.set(conn, false)
		defer w.set(conn, true)
		handler.ServeHTTP(reply, r)
	})
}

func (w *waiting) follow(conn net.Conn, state http.ConnState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch state {
	case http.StateNew:
		w.enter(conn)
	case http.StateHijacked, http.StateClosed:
		w.forget(conn)
	}
}

func (w *waiting) set(conn net.Conn, waits bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, ours := w.places[conn]; !ours {
		return
	}
	w.forget(conn)
	if w.places[conn] = nil; waits {
		w.enter(conn)
	}
}

// enter needs w.mu.
func (w *waiting) enter(conn net.Conn) {
	w.places[conn] = w.queue.PushBack(conn)
	if oldest, ok := w.queue.Front().Value.(net.Conn); ok && w.queue.Len() > w.limit {
		w.forget(oldest)
		_ = oldest.Close()
	}
}

// forget needs w.mu.
func (w *waiting) forget(conn net.Conn) {
	if place := w.places[conn]; place != nil {
		w.queue.Remove(place)
	}
	delete(w.places, conn)
}
