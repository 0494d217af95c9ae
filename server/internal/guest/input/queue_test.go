package input

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/carrel-dev/carrel/server/protocol"
)

func attach(q *Queue, name string) (*Source, int64) { return q.Attach(name, func() {}) }

func drain(q *Queue) []byte {
	var out bytes.Buffer
	q.End()
	q.Run(&out)
	return out.Bytes()
}

func TestSourcesAndRepliesKeepTheirOrder(t *testing.T) {
	q := NewQueue()
	a, _ := attach(q, "")
	b, _ := attach(q, "")
	a.Put(t.Context(), []byte("1"))
	b.Put(t.Context(), []byte("2"))
	q.Reply([]byte("3"))
	a.Put(t.Context(), []byte("4"))
	a.Put(t.Context(), []byte("5"))
	if got := drain(q); string(got) != "12345" || q.size != 0 {
		t.Errorf("got %q, leaving a size of %d", got, q.size)
	}
}

func TestPutBeyondTheWindowWaitsUntilReadOrFenced(t *testing.T) {
	for name, fence := range map[string]bool{"read": false, "fenced": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := NewQueue()
				defer q.End()
				s, _ := attach(q, "w")
				s.Put(t.Context(), make([]byte, protocol.InputWindow))
				result := make(chan bool, 1)
				go func() { result <- s.Put(t.Context(), []byte("x")) }()
				synctest.Wait()
				if len(result) > 0 {
					t.Fatal("Put did not wait")
				}
				if !fence {
					go q.Run(io.Discard)
				} else if _, accepted := attach(q, "w"); accepted != protocol.InputWindow {
					t.Errorf("%d bytes count as accepted", accepted)
				}
				if accepted := <-result; accepted == fence {
					t.Errorf("Put returned %v", accepted)
				}
			})
		})
	}
}

func TestQueueIsBoundedHoweverManyChannelsFillIt(t *testing.T) {
	q := NewQueue()
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	var accepted int64
	for range 100 {
		var s *Source
		s, accepted = attach(q, "w")
		s.Put(gone, make([]byte, protocol.InputWindow))
	}
	if got := len(drain(q)); got == 0 || got > maxQueued || int64(got) != accepted {
		t.Errorf("it held %d bytes, and counted %d", got, accepted)
	}
}

func TestUnreadRepliesAreBounded(t *testing.T) {
	q := NewQueue()
	for range maxReplies {
		q.Reply([]byte("\x1b[0n"))
	}
	if got := len(drain(q)); got != maxReplies {
		t.Errorf("it held %d bytes", got)
	}
}

func TestOnlyOldDetachedWritersAreForgotten(t *testing.T) {
	q := NewQueue()
	for i := range 2 * maxWriters {
		s, _ := attach(q, strconv.Itoa(i))
		s.Put(t.Context(), []byte("x"))
		if i > 0 {
			s.Detach()
		}
	}
	for name, want := range map[int]int64{0: 1, 1: 0, 2*maxWriters - 1: 1} {
		if _, got := attach(q, strconv.Itoa(name)); got != want || len(q.writers) > maxWriters {
			t.Errorf("writer %d of %d has a count of %d", name, len(q.writers), got)
		}
	}
}
