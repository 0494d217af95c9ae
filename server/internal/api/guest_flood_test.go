package api

import (
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// liveMiB is what the process holds in its heap and its goroutines' stacks.
func liveMiB() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int((stats.HeapAlloc + stats.StackInuse) >> 20)
}

func TestAGuestThatFloodsWithoutEndCostsLittleAndKeepsNoUserOut(t *testing.T) {
	// It measures the whole process, so it takes one of its own.
	if os.Getenv("CARREL_TEST_ALONE") == "" {
		t.Parallel()
		alone := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
		alone.Env = append(os.Environ(), "CARREL_TEST_ALONE=1")
		if out, err := alone.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
			t.Errorf("%v: %s", err, out)
		}
		return
	}
	// floodMiB is what ends a flood that the server takes for ever.
	const floodMiB, rounds = 256, 3
	noise := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), floodMiB<<20) }
	violations := []func(net.Conn, *link.Link, *link.Stream) error{
		func(conn net.Conn, _ *link.Link, _ *link.Stream) error {
			_, err := io.Copy(conn, noise())
			return err
		},
		func(_ net.Conn, l *link.Link, _ *link.Stream) (err error) {
			for n := 0; n < 10_000 && err == nil; n++ {
				_, err = l.Open(link.Status{})
			}
			return err
		},
		func(_ net.Conn, _ *link.Link, reports *link.Stream) error {
			part := make([]byte, protocol.MaxPayload)
			for source := noise(); ; {
				if _, err := io.ReadFull(source, part); err != nil {
					return nil //nolint:nilerr // The flood has run out.
				} else if err := reports.SendData(protocol.StreamData, part); err != nil {
					return err
				}
			}
		},
	}

	f := newFixture(t)
	bob := f.connect(f.person("bob"))
	before := liveMiB()
	var links, cutOff atomic.Int64
	identity, started := link.NewIdentity(), make(chan struct{})
	f.Runtime.Serve = func(conn net.Conn) {
		defer conn.Close()
		l, err := identity.Connect(conn, link.Hello{Writable: true})
		if err != nil {
			return
		}
		defer l.Close()
		reports, err := l.Accept()
		if err != nil || reports.Send(link.Status{}) != nil {
			return
		}
		// The first report is honest, so that the server takes the link into use.
		<-started
		if violations[int(links.Add(1))%len(violations)](conn, l, reports) == nil {
			t.Error("the server took the whole of a flood")
		}
		cutOff.Add(1)
	}
	f.person("mallory")
	close(started)

	for round := range int64(rounds) {
		testenv.Eventually(t, "each flood to be cut off", func() bool { return cutOff.Load() >= (round+1)*int64(len(violations)) })
		if result := testenv.Must(bob.Exec(t.Context(), client.Command{Argv: []string{"true"}}))(t); result.ExitCode != 0 {
			t.Errorf("bob got %+v", result)
		}
		if grown := liveMiB() - before; grown > 16 {
			t.Fatalf("the server holds %d MiB more", grown)
		}
	}
}
