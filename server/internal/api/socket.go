package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/carrel-dev/carrel/server/protocol"
)

// closeGrace is how long a peer has to answer a close frame.
const closeGrace = time.Second

var upgrader = websocket.Upgrader{
	HandshakeTimeout: protocol.AuthTimeout,
	// Handler has refused foreign origins, for every route.
	CheckOrigin:     func(*http.Request) bool { return true },
	WriteBufferPool: new(sync.Pool),
}

// webSocket is a WebSocket that any goroutine may write to or end. Only one goroutine may read.
type webSocket struct {
	ws     *websocket.Conn
	ctx    context.Context // Ends when the socket is closing.
	cancel context.CancelFunc

	writeMu   sync.Mutex
	closeOnce sync.Once
}

func (s *Server) socket(c *call) (any, error) {
	if !websocket.IsWebSocketUpgrade(c.r) {
		return nil, protocol.Errorf(protocol.CodeInvalid, "/ws takes only a WebSocket upgrade")
	}
	s.sockets.RLock()
	defer s.sockets.RUnlock()
	ws, err := upgrader.Upgrade(c.w, c.r, nil)
	if err != nil {
		return written{}, nil //nolint:nilerr // Upgrade has sent the error.
	}
	defer ws.Close()
	w := &webSocket{ws: ws}
	w.ctx, w.cancel = context.WithCancel(context.WithoutCancel(c.r.Context()))
	defer w.cancel()
	defer context.AfterFunc(s.ctx, func() { w.end(websocket.CloseServiceRestart, "The server is restarting") })()

	(&connection{server: s, call: c, webSocket: w, channels: map[int]*channel{}}).serve()
	w.end(websocket.CloseNormalClosure, "")
	// Closing with unread input would reset the TCP connection, and the client could lose the close frame.
	for {
		if _, _, err := ws.NextReader(); err != nil {
			return written{}, nil //nolint:nilerr // The socket has ended.
		}
	}
}

// end closes the socket. The first reason is the one that is sent.
func (w *webSocket) end(code int, reason string) {
	w.closeOnce.Do(func() {
		w.cancel()
		time.AfterFunc(closeGrace, func() { _ = w.ws.Close() })
		_ = w.ws.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, reason), time.Now().Add(closeGrace))
	})
}

// write sends a message. It closes the socket if the peer reads nothing for SilenceTimeout.
func (w *webSocket) write(kind int, data []byte) {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	if w.ctx.Err() != nil {
		return
	}
	_ = w.ws.SetWriteDeadline(time.Now().Add(protocol.SilenceTimeout))
	if err := w.ws.WriteMessage(kind, data); err != nil {
		w.end(websocket.CloseGoingAway, "")
	}
}

func (w *webSocket) send(m protocol.Message) {
	data, err := protocol.Encode(m)
	if err != nil {
		w.end(websocket.CloseInternalServerErr, "")
		return
	}
	w.write(websocket.TextMessage, data)
}

var errTooLong = errors.New("the message is too long")

// read returns the next message, which is valid until buf is used again.
func (w *webSocket) read(buf *bytes.Buffer, limit int64) (kind int, data []byte, err error) {
	kind, reader, err := w.ws.NextReader()
	if err != nil {
		return 0, nil, err
	}
	if buf.Cap() > 4*protocol.MaxPayload {
		*buf = bytes.Buffer{}
	}
	buf.Reset()
	if n, err := buf.ReadFrom(io.LimitReader(reader, limit+1)); err != nil {
		return 0, nil, err
	} else if n > limit {
		return 0, nil, errTooLong
	}
	return kind, buf.Bytes(), w.ctx.Err()
}
