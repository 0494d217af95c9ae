package link

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// download sends more than it takes to widen a new stream, and leaves that open.
func download(t *testing.T, server, guest *Link) (from, to *Stream) {
	t.Helper()
	from, err := server.Open(Watch{})
	must(t, err)
	to, err = guest.Accept()
	must(t, err)
	_, err = to.Next()
	deadline := time.Now().Add(keepAliveInterval)
	must(t, errors.Join(err, from.SetDeadline(deadline), to.SetDeadline(deadline)))
	want, sent := random(wideAfter+2*wideWindow), make(chan error, 1)
	go func() {
		_, err := NewPipe(from).ReadFrom(bytes.NewReader(want))
		sent <- err
	}()
	got := make([]byte, len(want))
	_, err = io.ReadFull(NewPipe(to), got)
	if must(t, errors.Join(err, <-sent)); !bytes.Equal(got, want) {
		t.Fatal("other bytes arrived than were sent")
	}
	return from, to
}

func TestOnlyAFewDownloadsAreWideAtOnce(t *testing.T) {
	server, guest := narrowLinks(t)
	_, first := download(t, server, guest)
	for n := 2; n <= maxWide+1; n++ {
		if from, _ := download(t, server, guest); (from.flow.batch() == wideBatch) != (n <= maxWide) {
			t.Fatalf("download %d is sent %d bytes at a time", n, from.flow.batch())
		}
	}
	// The guest now has a place for one more, and the server has none.
	must(t, first.Close())
	if from, to := download(t, server, guest); from.flow.batch() == wideBatch || !to.flow.wide {
		t.Error("the two ends did not each count for themselves")
	}
}

func TestAWideStreamStillHoldsUpItsSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, guest := linked(t)
		from, to := download(t, server, guest)
		sent := make(chan error, 1)
		go func() { sent <- from.SendData(protocol.StreamData, make([]byte, 2*wideWindow)) }()
		synctest.Wait()
		if held := to.flow.unacknowledged(); held != wideWindow || len(sent) > 0 {
			t.Errorf("the guest holds %d bytes", held)
		}
		must(t, errors.Join(to.Close(), <-sent, from.Close()))
		if len(server.wide)+len(guest.wide) > 0 {
			t.Error("a closed stream keeps its place")
		}
	})
}
