// Package client talks to a Carrel server. Refusals by the server are returned
// as *protocol.Error.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/base/unixsock"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxReply bounds the body of a reply.
const maxReply = 64 << 20

// ErrUnreachable is wrapped by the error of a call that got no reply.
var ErrUnreachable = errors.New("cannot reach Carrel")

// Client is a server's address and one credential. It is safe for concurrent use.
type Client struct {
	base      *url.URL
	address   string
	header    http.Header
	transport *http.Transport
	// sessionToken is the credential, when that is a session's JWT.
	sessionToken string
}

// New returns a client for the server at rawURL. The token is an API token, or
// a session token, which reaches only its session.
func New(rawURL, token string) (*Client, error) {
	base, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("%q is not an address like https://ide.example.com", rawURL)
	}
	base = &url.URL{Scheme: base.Scheme, Host: base.Host}
	token = strings.TrimSpace(token)
	c := &Client{
		base: base, address: base.String(), header: http.Header{"Authorization": {"Bearer " + token}},
		transport: &http.Transport{DialContext: dial},
	}
	if !isLocalhost(base.Hostname()) {
		c.transport.Proxy = http.ProxyFromEnvironment
	}
	if strings.Count(token, ".") == 2 {
		c.sessionToken = token
	}
	return c, nil
}

// Operator returns a client that uses a server's operator socket, which is
// state/operator.sock in its data folder. It needs no token and acts as user,
// or as the user of "carrel up" if that is empty.
func Operator(socket, user string) *Client {
	c := &Client{
		base: &url.URL{Scheme: "http", Host: "operator"}, address: socket, header: http.Header{},
		transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return unixsock.Dial(ctx, socket)
		}},
	}
	if user != "" {
		c.header.Set(protocol.OperatorHeader, url.PathEscape(user))
	}
	return c
}

func isLocalhost(host string) bool { return strings.HasSuffix(strings.ToLower(host), ".localhost") }

// dial sends names under .localhost to loopback, as browsers do and many
// resolvers do not.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	if host, port, err := net.SplitHostPort(address); err == nil && isLocalhost(host) {
		address = net.JoinHostPort("localhost", port)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// Close releases the client's idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

func (c *Client) unreachable(err error) error {
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.address, err)
}

// call makes one request with a JSON body and reply.
func call[T any](ctx context.Context, c *Client, method, path string, body any) (result T, err error) {
	var payload []byte
	if body != nil {
		if payload, err = json.Marshal(body); err != nil {
			return result, err
		}
	}
	resp, err := c.send(ctx, method, path, http.Header{"Content-Type": {"application/json"}}, bytes.NewReader(payload))
	if err != nil {
		return result, err
	}
	defer resp.Body.Close()
	return decode[T](c, resp)
}

// send makes one request, and turns any status other than 2xx into an error. It follows no redirect, so the token
// is never sent elsewhere.
func (c *Client) send(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.base.String()+path, body)
	if err != nil {
		return nil, err
	}
	req.Header = c.header.Clone()
	maps.Copy(req.Header, header)
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), c.unreachable(err))
	}
	if resp.StatusCode/100 != 2 {
		defer resp.Body.Close()
		return nil, c.refusal(resp)
	}
	return resp, nil
}

func decode[T any](c *Client, resp *http.Response) (result T, err error) {
	if resp.StatusCode == http.StatusNoContent {
		return result, nil
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxReply)).Decode(&result); err != nil {
		return result, fmt.Errorf("%s did not answer as Carrel does: %w", c.address, err)
	}
	return result, nil
}

func (c *Client) refusal(resp *http.Response) error {
	var refusal protocol.Error
	if json.NewDecoder(io.LimitReader(resp.Body, maxReply)).Decode(&refusal) != nil || refusal.Code == "" {
		return fmt.Errorf("%s answered with HTTP status %d", c.address, resp.StatusCode)
	}
	return &refusal
}

// HasSessionToken reports whether the credential reaches only one session.
func (c *Client) HasSessionToken() bool { return c.sessionToken != "" }
