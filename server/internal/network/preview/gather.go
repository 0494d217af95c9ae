package preview

import (
	"errors"
	"net/http"

	"github.com/carrel-dev/carrel/server/internal/base/rawconn"
)

// gathering sends a small reply in one write. net/http sends each 4 KiB by itself, and on
// loopback a write costs more than all of the proxy's checks.
type gathering struct {
	http.ResponseWriter
	conn  *rawconn.Conn
	wrote bool
}

// gathered has reply answer through a gathering, where the connection allows one.
func gathered(w http.ResponseWriter, r *http.Request, reply http.Handler) {
	conn, ok := rawconn.FromContext(r.Context()).(*rawconn.Conn)
	// With a body to read, net/http may write "100 Continue" from another goroutine.
	// An upgrade takes the connection, after which a flush would panic.
	if !ok || r.ContentLength != 0 || r.ProtoMajor != 1 || len(r.Header["Upgrade"]) > 0 {
		reply.ServeHTTP(w, r)
		return
	}
	g := &gathering{ResponseWriter: w, conn: conn}
	defer func() {
		if g.wrote {
			_ = g.FlushError()
		}
	}()
	reply.ServeHTTP(g, r)
}

func (g *gathering) Write(p []byte) (int, error) {
	g.wrote = true
	g.conn.Hold()
	return g.ResponseWriter.Write(p)
}

// FlushError is what http.ResponseController calls.
func (g *gathering) FlushError() error {
	return errors.Join(http.NewResponseController(g.ResponseWriter).Flush(), g.conn.Release())
}

func (g *gathering) Unwrap() http.ResponseWriter { return g.ResponseWriter }
