// Package inspector debugs Node.js over its own inspector protocol.
package inspector

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"github.com/gorilla/websocket"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxQueued bounds the requests that a program has yet to read.
	maxQueued = 256
	// maxHTTP bounds an HTTP response, including its headers.
	maxHTTP = 64 << 10
)

type params = map[string]any

// client is one connection to an inspector.
type client struct {
	ws    *websocket.Conn
	calls driver.Calls
	queue chan []byte
}

// limitedConn is a connection with a limit on the bytes that are read from it.
type limitedConn struct {
	net.Conn
	from io.LimitedReader
}

func (b *limitedConn) Read(p []byte) (int, error) { return b.from.Read(p) }

// discover returns the address of the inspector that listens on a port, or "" if none does.
func discover(ctx context.Context, s driver.Sandbox, port int) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	conn, err := s.Dial(ctx, port)
	if err != nil {
		return ""
	}
	defer conn.Close()
	fmt.Fprintf(conn, "GET /json/list HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n\r\n", port)
	reply, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxHTTP)), nil)
	if err != nil {
		return ""
	}
	defer reply.Body.Close()
	var targets []struct{ WebSocketDebuggerURL string }
	if json.NewDecoder(reply.Body).Decode(&targets) != nil || len(targets) == 0 {
		return ""
	}
	return targets[0].WebSocketDebuggerURL
}

// dial uses only the port and the path of the address, so it can reach nothing but the sandbox's loopback.
func dial(ctx context.Context, s driver.Sandbox, address string) (*client, error) {
	given, err := url.Parse(address)
	if err != nil {
		return nil, driver.Errorf("the program gave no address for its inspector")
	}
	port, _ := strconv.Atoi(given.Port())
	conn, err := s.Dial(ctx, port)
	if err != nil {
		return nil, err
	}
	limited := &limitedConn{conn, io.LimitedReader{R: conn, N: maxHTTP}}
	dialer := websocket.Dialer{HandshakeTimeout: driver.Timeout, NetDial: func(string, string) (net.Conn, error) { return limited, nil }}
	ws, _, err := dialer.DialContext(ctx, (&url.URL{Scheme: "ws", Host: fmt.Sprint("127.0.0.1:", port), Path: given.Path}).String(), nil)
	if err != nil {
		return nil, driver.Errorf("the program's inspector did not answer: %v", err)
	}
	limited.from.N = math.MaxInt64
	c := &client{ws: ws, queue: make(chan []byte, maxQueued)}
	go func() {
		for {
			select {
			case message := <-c.queue:
				_ = ws.WriteMessage(websocket.TextMessage, message) // The reader reports a broken connection.
			case <-ctx.Done():
				return
			}
		}
	}()
	return c, nil
}

func (c *client) send(method string, with params) driver.Pending {
	p := c.calls.Begin()
	if with == nil {
		with = params{}
	}
	message, _ := json.Marshal(params{"id": p.ID, "method": method, "params": with}) // It holds only plain values.
	select {
	case c.queue <- message:
	default:
		c.calls.Resolve(p.ID, nil, driver.Errorf("the program has stopped reading"))
	}
	return p
}

func (c *client) call(ctx context.Context, method string, with params, result any) error {
	return c.send(method, with).Await(ctx, result)
}

// messageStart matches the start of every message from the inspector: a response's id, or an event's method.
var messageStart = regexp.MustCompile(`^\{"(?:id":(\d{1,9})|method":"([\w.]{1,64})")`)

var errGone = driver.Errorf("the program has ended, or closed its inspector")

// read delivers responses and events until the connection ends. An event that is over the limit is truncated.
func (c *client) read(event func(method string, message []byte)) {
	defer c.calls.FailAll(errGone)
	throttle := driver.NewThrottle()
	for {
		_, from, err := c.ws.NextReader()
		if err != nil {
			return
		}
		message, _ := io.ReadAll(io.LimitReader(from, driver.MaxMessage+1))
		throttle(len(message))
		if match := messageStart.FindSubmatch(message); match != nil && match[2] != nil {
			event(string(match[2]), message)
		} else if match != nil {
			id, _ := strconv.Atoi(string(match[1]))
			result, err := parseResponse(message)
			c.calls.Resolve(id, result, err)
		}
	}
}

func parseResponse(message []byte) ([]byte, error) {
	var reply struct {
		Result json.RawMessage
		Error  *struct{ Message string }
	}
	if len(message) > driver.MaxMessage {
		return nil, driver.ErrTooLarge
	}
	if err := driver.Decode(message, &reply); err != nil || reply.Error == nil {
		return reply.Result, err
	}
	return nil, protocol.Errorf(protocol.CodeInvalid, "%s", protocol.Clip(reply.Error.Message, 4000))
}

// paramsOf returns as much of an event's parameters as can be decoded.
func paramsOf[T any](message []byte) T {
	var event struct{ Params T }
	_ = driver.Decode(message, &event)
	return event.Params
}

// quote returns a JavaScript string literal.
func quote(text string) string {
	quoted, _ := json.Marshal(text) // Encoding a string cannot fail.
	return string(quoted)
}
