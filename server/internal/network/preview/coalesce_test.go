package preview

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/rawconn"
	"github.com/carrel-dev/carrel/server/internal/testenv"
)

func TestACoalescedReplyArrivesWholeAndAtEachFlush(t *testing.T) {
	seen := make(chan struct{})
	part := func(size int) []byte { return bytes.Repeat([]byte(strconv.Itoa(size)), size)[:size] }
	sizes := []int{1, 5000, 32 << 10, 30 << 10, 100_000, 7}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serveCoalesced(w, r, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if _, ok := w.(*coalescingWriter); !ok {
				t.Error("the writes are not coalesced")
			}
			for _, size := range sizes {
				_, _ = w.Write(part(size)[:size/2])
				_, _ = w.Write(part(size)[size/2:])
				_ = http.NewResponseController(w).Flush()
				<-seen
			}
			_, _ = w.Write(part(6000))
		}))
	}))
	server.Listener, server.Config.ConnContext = rawconn.Listener{Listener: server.Listener}, rawconn.NewContext
	server.Start()
	defer server.Close()
	defer close(seen)
	for range 2 {
		request := testenv.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil))(t)
		resp := testenv.Must(server.Client().Do(request))(t) //nolint:bodyclose // Closed below.
		for _, size := range sizes {
			got := make([]byte, size)
			if _, err := io.ReadFull(resp.Body, got); err != nil || !bytes.Equal(got, part(size)) {
				t.Fatalf("the part of %d bytes is wrong: %v", size, err)
			}
			seen <- struct{}{}
		}
		if rest, err := io.ReadAll(resp.Body); err != nil || !bytes.Equal(rest, part(6000)) {
			t.Fatalf("the end has %d bytes: %v", len(rest), err)
		}
		testenv.Check(t, resp.Body.Close())
	}
}

// getCoalesced sends one request to a server that answers with reply. It returns after the handler has returned.
func getCoalesced(t *testing.T, header http.Header, reply http.HandlerFunc) error {
	t.Helper()
	panicked := make(chan any, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { panicked <- recover() }()
		serveCoalesced(w, r, reply)
	}))
	server.Listener, server.Config.ConnContext = rawconn.Listener{Listener: server.Listener}, rawconn.NewContext
	server.Start()
	defer server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	r := testenv.Must(http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil))(t)
	r.Header = header
	resp, err := server.Client().Do(r)
	if err == nil {
		testenv.Check(t, resp.Body.Close())
	}
	if cause := <-panicked; cause != nil {
		t.Errorf("the handler panicked: %v", cause)
	}
	return err
}

func TestABrowserIsNotLeftWaitingForAReplyThatWasLost(t *testing.T) {
	err := getCoalesced(t, http.Header{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "5")
		_, _ = io.WriteString(w, "hello")
		// As when access is revoked.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now())
	})
	if err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAnUpgradeMayFailAfterItTookTheConnection(t *testing.T) {
	_ = getCoalesced(t, http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}, func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
		}
		// ReverseProxy calls its ErrorHandler if the 101 cannot be sent.
		_, _ = io.WriteString(w, "trouble")
	})
}
