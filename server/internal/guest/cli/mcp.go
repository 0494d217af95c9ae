//go:build linux

package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/link"
)

// JSON-RPC's error codes.
const (
	parseError     = -32700
	invalidRequest = -32600
	internalError  = -32603
)

// envelope holds the only fields of a JSON-RPC message that the relay reads.
type envelope struct {
	JSONRPC string
	ID      any
	Method  string
}

func readEnvelope(text []byte) (h envelope, err error) {
	if err := json.Unmarshal(text, &h); err != nil {
		return envelope{}, err
	}
	switch h.ID.(type) {
	case nil, string, float64:
		return h, nil
	}
	return envelope{}, errors.New("its id is neither a number nor a string")
}

// relay forwards MCP messages to the server, which implements the tools. An agent does not restart a stdio
// server, so the relay must survive a restart of Carrel's server: it reconnects and repeats the handshake.
type relay struct {
	Shell
	initialize, initialized []byte
	to                      *connection
	listening               sync.WaitGroup

	mu sync.Mutex // Also guards Out.
	// pending holds the ids of the requests that the current connection has yet to answer. It is nil if there is no connection.
	pending map[any]bool
	settled *sync.Cond
}

func (sh Shell) mcp(args []string) error {
	if len(args) > 0 {
		return errUsage
	}
	r := &relay{Shell: sh}
	r.settled = sync.NewCond(&r.mu)
	defer r.disconnect()
	in := bufio.NewReaderSize(sh.In, link.MaxCallLine)
	for {
		text, err := in.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			r.refuse(nil, parseError, fmt.Errorf("a message is over the limit of %d bytes", link.MaxCallLine))
			for text = nil; errors.Is(err, bufio.ErrBufferFull); {
				_, err = in.ReadSlice('\n')
			}
		}
		text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
		if len(text) > 0 {
			r.forward(append(bytes.Clone(text), '\n'))
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (r *relay) forward(text []byte) {
	h, err := readEnvelope(text)
	if err != nil {
		r.refuse(nil, parseError, fmt.Errorf("a line is not one JSON-RPC message: %w", err))
		return
	}
	isRequest := h.Method != "" && h.ID != nil
	// The server would close the connection on such a message, and so fail every call in progress.
	if h.JSONRPC != "2.0" {
		if isRequest {
			r.refuse(h.ID, invalidRequest, errors.New(`the request lacks "jsonrpc":"2.0"`))
		}
		return
	}
	// A subscription is never answered, so nothing waits for it.
	for !r.track(h.ID, isRequest && h.Method != "subscriptions/listen") {
		if !isRequest {
			return
		}
		if err := r.connect(h.Method != "initialize"); err != nil {
			r.refuse(h.ID, internalError, err)
			return
		}
	}
	switch h.Method {
	case "initialize":
		r.initialize = text
	case "notifications/initialized":
		r.initialized = text
	case "notifications/cancelled":
		var cancelled struct {
			Params struct{ RequestID json.RawMessage }
		}
		_ = json.Unmarshal(text, &cancelled)
		if target, err := readEnvelope(fmt.Appendf(nil, `{"id":%s}`, cancelled.Params.RequestID)); err == nil {
			r.answered(target.ID, nil)
		}
	}
	if _, err := r.to.Write(text); err != nil {
		_ = r.to.Close()
	}
}

// track reports whether there is a connection. If there is, and awaited is set, it adds id to r.pending.
func (r *relay) track(id any, awaited bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending != nil && awaited {
		r.pending[id] = true
	}
	return r.pending != nil
}

func (r *relay) connect(repeatHandshake bool) error {
	to, err := r.dial(link.CallMCP{})
	if err != nil {
		return err
	}
	if repeatHandshake && r.initialize != nil {
		if _, err := to.request(r.initialize); err != nil {
			return errors.Join(err, to.Close())
		}
		_, _ = to.Write(r.initialized)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.to, r.pending = to, map[any]bool{}
	r.listening.Go(func() { r.listen(to) })
	return nil
}

func (r *relay) listen(from *connection) {
	defer from.Close()
	for text, err := from.replies.ReadBytes('\n'); err == nil; text, err = from.replies.ReadBytes('\n') {
		h, _ := readEnvelope(text)
		if h.Method != "" {
			h.ID = nil
		}
		r.answered(h.ID, text)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.pending {
		_, _ = r.Out.Write(refusal(id, internalError, errLost))
	}
	r.pending = nil
	r.settled.Broadcast()
}

func (r *relay) answered(id any, text []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(text) > 0 {
		_, _ = r.Out.Write(text)
	}
	delete(r.pending, id)
	r.settled.Broadcast()
}

func (r *relay) refuse(id any, code int, err error) { r.answered(nil, refusal(id, code, err)) }

func refusal(id any, code int, err error) []byte {
	text, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": id, "error": map[string]any{"code": code, "message": err.Error()}})
	return append(text, '\n')
}

// disconnect waits for the pending answers before it closes the connection, so that requests can be piped in.
func (r *relay) disconnect() {
	r.mu.Lock()
	for len(r.pending) > 0 {
		r.settled.Wait()
	}
	r.mu.Unlock()
	if r.to != nil {
		_ = r.to.Close()
	}
	r.listening.Wait()
}
