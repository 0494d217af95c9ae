//go:build linux

package guest_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/guest"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// tooLong bounds waits that end much sooner unless the code is wrong.
const tooLong = 60 * time.Second

// sandbox is a guest in this process, and a server's link to it.
type sandbox struct {
	*testing.T
	dir   string
	guest *guest.Guest
	key   []byte
	link  *link.Link
}

func unlinked(t *testing.T, options guest.Options) *sandbox {
	t.Helper()
	t.Parallel()
	s := &sandbox{T: t, dir: t.TempDir()}
	options.Workspace, options.Home = s.dir, s.dir
	if options.Shell == "" {
		options.Shell = "/bin/sh"
	}
	s.guest = guest.New(options)
	t.Cleanup(s.guest.Close)
	return s
}

func newSandbox(t *testing.T, options guest.Options) *sandbox {
	t.Helper()
	s := unlinked(t, options)
	s.connect()
	return s
}

func (s *sandbox) connect() {
	s.Helper()
	near, far := net.Pipe()
	go func() { _ = s.guest.Serve(far) }()
	s.accept(near)
}

func (s *sandbox) accept(conn net.Conn) {
	s.Helper()
	var err error
	s.link, err = link.Accept(conn, s.key, func(key []byte) error {
		s.key = key
		return nil
	})
	s.must(err)
}

func (s *sandbox) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *sandbox) eventually(what string, met func() bool) {
	s.Helper()
	for deadline := time.Now().Add(tooLong); !met(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("still waiting for %s", what)
		}
	}
}

func (s *sandbox) write(name string, content []byte) {
	s.Helper()
	path := filepath.Join(s.dir, name)
	s.must(errors.Join(os.WriteFile(path+".new", content, 0o600), os.Rename(path+".new", path)))
}

// await returns a file's content once it has the given size or more.
func (s *sandbox) await(name string, size int) (content []byte) {
	s.Helper()
	s.eventually(name, func() bool {
		info, err := os.Stat(filepath.Join(s.dir, name))
		return err == nil && info.Size() >= int64(size)
	})
	content, err := os.ReadFile(filepath.Join(s.dir, name))
	s.must(err)
	return content
}

// pidIn returns the pid that a script has written to a file.
func (s *sandbox) pidIn(name string) int {
	s.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(string(s.await(name, 1))))
	s.must(err)
	return pid
}

func alive(pid int) bool {
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	return err == nil && !bytes.Contains(status, []byte("(zombie)"))
}

// text returns lines in which any loss or reordering shows.
func text(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	out := make([]byte, size)
	for i := range out {
		switch i % 60 {
		case 58:
			out[i] = '\r'
		case 59:
			out[i] = '\n'
		default:
			out[i] = byte('a' + random.IntN(26))
		}
	}
	return out
}

// channel is the server's end of a stream, and all that came on it.
type channel struct {
	*sandbox
	stream *link.Stream
	// mute holds back acknowledgements.
	mute bool

	out, stderr []byte
	messages    []protocol.Message
	// positions holds the length of out at each message.
	positions   []int
	acked       int
	sent, taken int64
	closed      *protocol.ChannelClosed
}

func (s *sandbox) open(request protocol.Message) *channel {
	s.Helper()
	stream, err := s.link.Open(request)
	s.must(err)
	s.must(stream.SetDeadline(time.Now().Add(tooLong)))
	s.Cleanup(func() { _ = stream.Close() })
	return &channel{sandbox: s, stream: stream}
}

func (c *channel) received() int { return len(c.out) + len(c.stderr) }

// step takes one frame, and holds the guest to its window.
func (c *channel) step() {
	c.Helper()
	frame, err := c.stream.Next()
	switch {
	case err != nil:
		c.Fatalf("%v, after %q", err, c.out[max(0, len(c.out)-300):])
	case frame.Control != nil:
		m, err := protocol.Decode(link.FromGuest, frame.Control)
		c.must(err)
		c.messages, c.positions = append(c.messages, m), append(c.positions, len(c.out))
		switch m := m.(type) {
		case *protocol.InputAck:
			c.taken = m.Bytes
		case *protocol.ChannelClosed:
			c.closed = m
		}
	case frame.Stream == protocol.StreamStderr:
		c.stderr = append(c.stderr, frame.Data...)
	default:
		c.out = append(c.out, frame.Data...)
	}
	unacked := c.received() - c.acked
	if unacked > protocol.OutputWindow {
		c.Fatalf("%d bytes are unacknowledged", unacked)
	}
	if !c.mute && unacked >= protocol.AckEvery {
		c.ack()
	}
}

func (c *channel) ack() {
	c.acked = c.received()
	c.must(c.stream.Send(protocol.Ack{Bytes: int64(c.acked)}))
}

func (c *channel) until(met func() bool) {
	c.Helper()
	for !met() {
		c.step()
	}
}

func (c *channel) expect(want string) {
	c.Helper()
	for from := 0; !bytes.Contains(c.out[from:], []byte(want)); c.step() {
		from = max(0, len(c.out)-len(want))
	}
}

func (c *channel) end() protocol.ChannelClosed {
	c.Helper()
	c.until(func() bool { return c.closed != nil })
	return *c.closed
}

// send keeps within the input window, as a client does.
func (c *channel) send(p []byte) {
	c.Helper()
	for len(p) > 0 {
		c.until(func() bool { return c.sent-c.taken < protocol.InputWindow })
		n := min(int64(len(p)), protocol.InputWindow-(c.sent-c.taken))
		c.must(c.stream.SendData(protocol.StreamData, p[:n]))
		c.sent, p = c.sent+n, p[n:]
	}
}

// next returns the next message of a type, and where in the output it came.
func next[M protocol.Message](c *channel) (M, int) {
	c.Helper()
	for {
		seen := len(c.messages)
		c.until(func() bool { return len(c.messages) > seen })
		switch m := any(c.messages[seen]).(type) {
		case *M:
			return *m, c.positions[seen]
		case *protocol.Error, *protocol.ChannelClosed:
			c.Fatalf("got %+v", m)
		}
	}
}

func ask[M protocol.Message](s *sandbox, request protocol.Message) M {
	s.Helper()
	c := s.open(request)
	defer c.stream.Close()
	reply, _ := next[M](c)
	return reply
}

func (s *sandbox) terminal() string {
	s.Helper()
	return ask[protocol.TerminalOpened](s, protocol.OpenTerminal{Cols: 80, Rows: 24}).Terminal.ID
}

// attach returns a viewer that has had its backlog.
func (s *sandbox) attach(request protocol.Attach) (*channel, protocol.Attached) {
	s.Helper()
	c := s.open(request)
	attached, _ := next[protocol.Attached](c)
	c.until(func() bool { return int64(len(c.out)) >= attached.Backlog })
	return c, attached
}

// raw runs a script on a terminal that neither echoes nor translates. It returns
// the terminal and the offset at which the script's output starts. The script
// waits for a file named go.
func (s *sandbox) raw(script string) (string, int64) {
	s.Helper()
	s.write("script", []byte("stty raw -echo; printf READY; until [ -e go ]; do sleep 0.01; done\n"+script))
	id := s.terminal()
	c, attached := s.attach(protocol.Attach{Terminal: id})
	defer c.stream.Close()
	c.send([]byte("exec sh script\n"))
	c.expect("READY")
	return id, attached.Offset + int64(len(c.out)) - attached.Backlog
}

// view returns a viewer that sees exactly the output from offset on.
func (s *sandbox) view(id string, offset int64) *channel {
	s.Helper()
	c, attached := s.attach(protocol.Attach{Terminal: id, Offset: &offset})
	if attached.Reset {
		s.Fatalf("no resuming at %d: %+v", offset, attached)
	}
	return c
}

// start runs a script as raw does, at once and with one viewer.
func (s *sandbox) start(script string) *channel {
	s.Helper()
	c := s.view(s.raw(script))
	s.write("go", nil)
	return c
}
