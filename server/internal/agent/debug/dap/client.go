// Package dap drives debuggers that speak the Debug Adapter Protocol: Delve, debugpy, and adapters that the operator configures.
package dap

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	godap "github.com/google/go-dap"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	maxHeaders = 16
	// maxQueued bounds the requests that an adapter has yet to read.
	maxQueued = 256
)

type arguments = map[string]any

// client is one connection to an adapter.
type client struct {
	calls driver.Calls
	queue chan []byte
}

// message is any request, response or event.
type message struct {
	Seq        int             `json:"seq"`
	Type       string          `json:"type"`
	Command    string          `json:"command,omitempty"`
	Event      string          `json:"event,omitempty"`
	RequestSeq int             `json:"request_seq,omitempty"`
	Success    bool            `json:"success"`
	Message    string          `json:"message,omitempty"`
	Body       json.RawMessage `json:"body,omitempty"`
}

func newClient(ctx context.Context, to io.Writer) *client {
	c := &client{queue: make(chan []byte, maxQueued)}
	go func() {
		for {
			select {
			case frame := <-c.queue:
				_, _ = to.Write(frame) // The reader reports a broken connection.
			case <-ctx.Done():
				return
			}
		}
	}()
	return c
}

func (c *client) write(m any) bool {
	body, _ := json.Marshal(m) // The message holds only values that JSON can encode.
	select {
	case c.queue <- fmt.Appendf(nil, "Content-Length: %d\r\n\r\n%s", len(body), body):
		return true
	default:
		return false
	}
}

func (c *client) send(command string, args any) driver.Pending {
	p := c.calls.Begin()
	if !c.write(arguments{"seq": p.ID, "type": "request", "command": command, "arguments": args}) {
		c.calls.Resolve(p.ID, nil, driver.Errorf("the debugger has stopped reading"))
	}
	return p
}

func (c *client) call(ctx context.Context, command string, args, result any) error {
	return c.send(command, args).Await(ctx, result)
}

var requestSeqPattern = regexp.MustCompile(`"request_seq":\s*(\d{1,9})`)

// read delivers responses and events until the adapter's output ends, and returns the reason that it ended.
func (c *client) read(from io.Reader, event func(name string, body []byte)) error {
	in, throttle := bufio.NewReader(from), driver.NewThrottle()
	for {
		data, whole, err := readFrame(in)
		if err != nil {
			return err
		}
		throttle(len(data))
		var m message
		err = driver.ErrTooLarge
		if whole {
			err = driver.Decode(data, &m)
		}
		switch {
		case err != nil:
			if match := requestSeqPattern.FindSubmatch(data); match != nil {
				id, _ := strconv.Atoi(string(match[1]))
				c.calls.Resolve(id, nil, err)
			}
		case m.Type == "event":
			event(m.Event, m.Body)
		case m.Type == "request":
			command := protocol.Clip(m.Command, 64)
			c.write(message{Type: "response", RequestSeq: m.Seq, Command: command, Message: "Carrel takes no requests"})
		case m.Success:
			c.calls.Resolve(m.RequestSeq, m.Body, nil)
		default:
			c.calls.Resolve(m.RequestSeq, nil, m.asError())
		}
	}
}

func (m message) asError() error {
	var body godap.ErrorResponseBody
	text := cmp.Or(m.Message, "the debugger refused")
	if json.Unmarshal(m.Body, &body) == nil && body.Error != nil && body.Error.Format != "" {
		text = body.Error.Format
	}
	return protocol.Errorf(protocol.CodeInvalid, "%s", protocol.Clip(strings.TrimSpace(debugpyFrames.ReplaceAllString(text, "")), 4000))
}

var errNotDAP = errors.New("it wrote something that is not the Debug Adapter Protocol")

// readFrame reads one message. If the message is over the limit, it returns only the start and discards the rest.
func readFrame(in *bufio.Reader) (data []byte, whole bool, err error) {
	length := int64(-1)
	for range maxHeaders {
		line, err := in.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			break
		}
		if err != nil {
			return nil, false, err
		}
		name, value, _ := strings.Cut(strings.TrimSpace(string(line)), ":")
		if strings.EqualFold(name, "Content-Length") {
			length, err = strconv.ParseInt(strings.TrimSpace(value), 10, 32)
			if err != nil || length < 0 {
				break
			}
		} else if name == "" && length >= 0 {
			kept := length
			whole = length <= driver.MaxMessage
			if !whole {
				kept = 1 << 10
			}
			var body bytes.Buffer
			if _, err = io.CopyN(&body, in, kept); err == nil {
				_, err = io.CopyN(io.Discard, in, length-kept)
			}
			return body.Bytes(), whole, err
		}
	}
	return nil, false, errNotDAP
}
