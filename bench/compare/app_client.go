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

// appClient is the app, as one client reaches it through one proxy.
type appClient struct {
	origin, cookie string
	transport      *http.Transport
}

// newAppClient dials address, whatever host the origin has.
func newAppClient(t *measurement, origin, address string) *appClient {
	s := &appClient{origin: origin, transport: &http.Transport{
		MaxConnsPerHost: connections, MaxIdleConnsPerHost: connections, DisableCompression: true, ReadBufferSize: readSize,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}}
	t.Cleanup(s.transport.CloseIdleConnections)
	return s
}

func (s *appClient) get(ctx context.Context, url string) (*http.Response, error) {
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
func (s *appClient) fetch(ctx context.Context, size int, buffer []byte) (int, error) {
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

func (s *appClient) await(t *measurement) *appClient {
	t.eventually(func() error {
		_, err := s.fetch(t.ctx, 1, make([]byte, 1))
		return err
	})
	return s
}

// previewedApp copies this program into the project as ./app, serves it there and opens its preview.
func previewedApp(t *measurement, c *testserver.Carrel) *appClient {
	addLargeFile(t, c, "app", testserver.Must(os.ReadFile(testserver.Must(os.Executable())(t)))(t))
	carrelTerminal(t, c.Conn).send("./app --serve 127.0.0.1:3000\r")
	link := testserver.Must(c.Preview(t.ctx, c.SessionID, protocol.NewPreview{Port: 3000}))(t)
	s := newAppClient(t, link.Origin, c.Address)
	reply, err := s.get(t.ctx, link.URL)
	testserver.Check(t, err)
	reply.Body.Close()
	s.cookie, _, _ = strings.Cut(reply.Header.Get("Set-Cookie"), ";")
	return s.await(t)
}
