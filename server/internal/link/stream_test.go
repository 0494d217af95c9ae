package link

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

func TestConcurrentSendsStayWhole(t *testing.T) {
	const senders, each = 4, 40
	server, guest := opened(t)
	go func() {
		var wg sync.WaitGroup
		for i := range byte(senders) {
			wg.Go(func() {
				for range each {
					data := bytes.Repeat([]byte{i}, 50_000)
					if err := errors.Join(guest.SendData(protocol.StreamStderr, data), guest.Send(Done{})); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		_ = guest.Close()
	}()
	frames := 0
	for ; ; frames++ {
		f, err := server.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		if string(f.Control) != `{"type":"done"}` && (f.Stream != protocol.StreamStderr || bytes.Count(f.Data, f.Data[:1]) != 50_000) {
			t.Fatalf("frame %d is mixed up", frames)
		}
	}
	if frames != 2*senders*each {
		t.Errorf("got %d frames", frames)
	}
}

func TestOnlyTheServerSendsLargeMessages(t *testing.T) {
	server, guest := opened(t)
	large := protocol.Exec{Argv: []string{strings.Repeat("<", protocol.MaxControlMessage)}}
	go func() { _ = server.Send(large) }()
	if f, err := guest.Next(); err != nil || len(f.Control) < protocol.MaxControlMessage {
		t.Errorf("got %d bytes and %v", len(f.Control), err)
	}
	go func() { _ = guest.send(kindControl, make([]byte, maxFromGuest+1), false) }()
	if _, err := server.Next(); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got %v", err)
	}
}

func TestCloseShowsAheadOfUnreadFrames(t *testing.T) {
	server, guest := opened(t)
	must(t, server.SendData(protocol.StreamData, []byte("last words")))
	must(t, server.Close())
	receive(t, guest.Context().Done(), "the stream's end")
	if f, err := guest.Next(); err != nil || string(f.Data) != "last words" {
		t.Errorf("got %q and %v", f.Data, err)
	}
}

func TestSendingToAClosedStreamNeverSticks(t *testing.T) {
	server, guest := opened(t)
	must(t, guest.Close())
	sent := make(chan error)
	go func() { sent <- server.SendData(protocol.StreamData, make([]byte, 4*muxWindow)) }()
	must(t, receive(t, sent, "the send"))
}

func TestNextResumesAfterADeadline(t *testing.T) {
	server, guest := opened(t)
	must(t, server.SetDeadline(time.Now()))
	if _, err := server.Next(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	must(t, server.SetDeadline(time.Time{}))
	must(t, guest.Send(Done{}))
	_, err := server.Next()
	must(t, err)
}

func TestEndOfTheLinkEndsItsStreams(t *testing.T) {
	server, guest := linked(t)
	stream, err := server.Open(Watch{})
	must(t, err)
	must(t, guest.Close())
	receive(t, server.Done(), "the link's end")
	receive(t, stream.Context().Done(), "the stream's end")
	if _, err := stream.Next(); err == nil {
		t.Error("Next succeeded")
	}
	if _, err := server.Open(Watch{}); err == nil {
		t.Error("Open succeeded")
	}
}

func TestCloseUnblocksAgainstAPeerThatTakesNothing(t *testing.T) {
	server, peer := hostile(t)
	go func() { _, _ = peer.in.open(peer.reader) }()
	stream, err := server.Open(Watch{})
	must(t, err)
	results := make(chan error)
	go func() {
		_, err := stream.Next()
		results <- err
	}()
	for range 2 {
		go func() { results <- stream.SendData(protocol.StreamData, make([]byte, 2*muxWindow)) }()
	}
	_, err = peer.conn.Read(make([]byte, 1)) // A send is now stuck in the connection.
	must(t, err)
	must(t, stream.Close())
	for range 3 {
		if err := receive(t, results, "a call to return"); !errors.Is(err, net.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
}
