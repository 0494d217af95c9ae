package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/carrel-dev/carrel/bench/testserver"
	"github.com/carrel-dev/carrel/server/protocol"
)

const connections = 16

// site is the app, as one client reaches it through one proxy.
type site struct {
	origin, cookie string
	transport      *http.Transport
}

// newSite dials address, whatever host the origin has.
func newSite(t *trial, origin, address string) *site {
	s := &site{origin: origin, transport: &http.Transport{
		MaxConnsPerHost: connections, MaxIdleConnsPerHost: connections, DisableCompression: true, ReadBufferSize: readSize,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}}
	t.Cleanup(s.transport.CloseIdleConnections)
	return s
}

func (s *site) get(ctx context.Context, url string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	if s.cookie != "" {
		request.Header.Set("Cookie", s.cookie)
	}
	return s.transport.RoundTrip(request)
}

// fetch downloads and checks a payload, and returns how much of it came.
func (s *site) fetch(ctx context.Context, size int, buffer []byte) (int, error) {
	reply, err := s.get(ctx, fmt.Sprint(s.origin, "/", size))
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("%s answered %s", s.origin, reply.Status)
	}
	return readPayload(reply.Body, size, buffer)
}

func (s *site) await(t *trial) *site {
	t.eventually(func() error {
		_, err := s.fetch(t.ctx, 1, make([]byte, 1))
		return err
	})
	return s
}

// previewedApp copies this program into the project as ./app, serves it there and opens its preview.
func previewedApp(t *trial, c *testserver.Carrel) *site {
	addFile(t, c, "app", testserver.Must(os.ReadFile(testserver.Must(os.Executable())(t)))(t))
	carrelTerminal(t, c.Conn).send("./app --serve 127.0.0.1:3000\r")
	link := testserver.Must(c.Preview(t.ctx, c.First, protocol.NewPreview{Port: 3000}))(t)
	s := newSite(t, link.Origin, c.Address)
	reply, err := s.get(t.ctx, link.URL)
	testserver.Check(t, err)
	reply.Body.Close()
	s.cookie, _, _ = strings.Cut(reply.Header.Get("Set-Cookie"), ";")
	return s.await(t)
}
