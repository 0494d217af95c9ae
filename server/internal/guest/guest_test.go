//go:build linux

package guest_test

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/guest"
	"github.com/carrel-dev/carrel/server/internal/guest/usage"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (s *sandbox) listen() *net.UnixListener {
	s.Helper()
	// The test's own folder can be too deep for a socket.
	dir, err := os.MkdirTemp("", "guest")
	s.must(err)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "link.sock"), Net: "unix"})
	s.must(err)
	s.Cleanup(func() { s.must(errors.Join(listener.Close(), os.RemoveAll(dir))) })
	return listener
}

func (s *sandbox) linkEnds(l *link.Link) {
	s.Helper()
	select {
	case <-l.Done():
	case <-time.After(tooLong):
		s.Fatal("the link is still up")
	}
}

func TestGuestRedialsAndKeepsItsTerminals(t *testing.T) {
	s := unlinked(t, guest.Options{})
	listener := s.listen()
	go s.guest.Dial(listener.Addr().String())
	answer := func() net.Conn {
		conn, err := listener.Accept()
		s.must(err)
		return conn
	}
	s.accept(answer())
	id := s.terminal()
	s.must(s.link.Close())
	s.must(answer().Close())
	s.accept(answer())
	c, _ := s.attach(protocol.Attach{Terminal: id})
	c.send([]byte("echo $((6*7))nd\n"))
	c.expect("42nd")
}

func TestOnlyAProvenConnectionReplacesTheLink(t *testing.T) {
	s := unlinked(t, guest.Options{})
	listener := s.listen()
	go s.guest.Listen(listener)
	dial := func() net.Conn {
		conn, err := net.Dial("unix", listener.Addr().String())
		s.must(err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	s.accept(dial())
	first := s.link
	// Until the guest has answered, it may not have read the last proof, and the crowd below could evict the handshake.
	ask[link.Status](s, link.Watch{})

	if _, err := link.Accept(dial(), make([]byte, 32), nil); !errors.Is(err, link.ErrImpostor) {
		t.Errorf("a server with the wrong key got %v", err)
	}
	oldest := dial()
	for range 40 {
		dial()
	}
	// The deadline comes before the handshake's own, so only crowding ends it.
	s.must(oldest.SetDeadline(time.Now().Add(4 * time.Second)))
	_, err := io.Copy(io.Discard, oldest)
	s.must(err)
	s.terminal()

	s.accept(dial())
	s.linkEnds(first)
	if status := ask[link.Status](s, link.Watch{}); len(status.Terminals) != 1 {
		t.Errorf("the new link sees %+v", status)
	}
}

func TestHelloSaysWhetherTheWorkspaceIsWritable(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	if !s.link.Hello().Writable {
		t.Error("a writable folder is reported as not")
	}
	s.must(os.Remove(s.dir))
	if s.connect(); s.link.Hello().Writable {
		t.Error("a missing folder is reported as writable")
	}
}

func TestStatusFollowsTheCgroupsCounters(t *testing.T) {
	for name, files := range map[string][2]string{
		"v2": {"memory.events", "pids.events"},
		"v1": {"memory/memory.oom_control", "pids/pids.events"},
	} {
		t.Run(name, func(t *testing.T) {
			cgroup := t.TempDir()
			s := newSandbox(t, guest.Options{Cgroup: usage.Cgroup(cgroup)})
			watch := s.open(link.Watch{})
			if status, _ := next[link.Status](watch); status.OOMKills != 0 || status.PIDRefusals != 0 {
				t.Errorf("with no files the status is %+v", status)
			}
			for i, content := range []string{"max 9\noom_kill_disable 0\noom 5\noom_kill 2\n", "max 3\n"} {
				path := filepath.Join(cgroup, files[i])
				s.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
			}
			s.run(sh("printf 1234"))
			for status := (link.Status{}); status.OOMKills != 2 || status.PIDRefusals != 3 || status.Output != 4; {
				status, _ = next[link.Status](watch)
			}
		})
	}
}

func TestShutdownEndsTheShellsAndTheLink(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	s.start("echo $$ >pid; exec sleep 600")
	pid := s.pidIn("pid")
	s.must(s.open(link.Shutdown{}).stream.Close())
	s.linkEnds(s.link)
	s.eventually("the shell's end", func() bool { return !alive(pid) })
}
