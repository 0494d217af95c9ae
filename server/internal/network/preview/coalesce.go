package preview

import (
	"errors"
	"net/http"

	"github.com/carrel-dev/carrel/server/internal/base/rawconn"
)

// coalescingWriter sends a small reply in one write. net/http sends each 4 KiB separately, and on loopback a write
// costs more than all of the proxy's checks.
type coalescingWriter struct {
	http.ResponseWriter
	conn  *rawconn.Conn
	wrote bool
}

// serveCoalesced calls the handler with a coalescingWriter, if the connection and the request allow that.
func serveCoalesced(w http.ResponseWriter, r *http.Request, handler http.Handler) {
	conn, ok := rawconn.FromContext(r.Context()).(*rawconn.Conn)
	// With a body to read, net/http may write "100 Continue" from another goroutine.
	// An upgrade takes the connection, after which a flush would panic.
	if !ok || r.ContentLength != 0 || r.ProtoMajor != 1 || len(r.Header["Upgrade"]) > 0 {
		handler.ServeHTTP(w, r)
		return
	}
	writer := &coalescingWriter{ResponseWriter: w, conn: conn}
	defer func() {
		if writer.wrote {
			_ = writer.FlushError()
		}
	}()
	handler.ServeHTTP(writer, r)
}

func (writer *coalescingWriter) Write(p []byte) (int, error) {
	writer.wrote = true
	writer.conn.Hold()
	return writer.ResponseWriter.Write(p)
}

// FlushError is what http.ResponseController calls.
func (writer *coalescingWriter) FlushError() error {
	return errors.Join(http.NewResponseController(writer.ResponseWriter).Flush(), writer.conn.Release())
}

func (writer *coalescingWriter) Unwrap() http.ResponseWriter { return writer.ResponseWriter }
