package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/carrel-dev/carrel/server/internal/api"
	"github.com/carrel-dev/carrel/server/internal/config"
)

// site is where the server listens, and the addresses that lead there.
type site struct {
	listeners []net.Listener
	origin    *url.URL
	url       string
}

func (s *site) close() {
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
}

func (s *site) add(ctx context.Context, address string) (netip.AddrPort, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return netip.AddrPort{}, fmt.Errorf("%s: %w: choose another with --listen", address, syscall.EADDRINUSE)
	} else if err != nil {
		return netip.AddrPort{}, err
	}
	s.listeners = append(s.listeners, listener)
	return netip.ParseAddrPort(listener.Addr().String())
}

func listen(ctx context.Context, cfg config.Config) (*site, error) {
	s := &site{}
	bound, err := s.add(ctx, cfg.Listen)
	if err == nil && cfg.PublicURL != "" {
		err = s.namePublic(cfg.PublicURL)
	} else if err == nil {
		err = s.nameLocal(ctx, bound)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// namePublic spells the origin as a browser's Origin header does.
func (s *site) namePublic(publicURL string) error {
	public, err := url.Parse(strings.ToLower(publicURL))
	if err != nil {
		return err
	}
	usualPort := map[string]string{"http": ":80", "https": ":443"}[public.Scheme]
	s.origin = &url.URL{Scheme: public.Scheme, Host: strings.TrimSuffix(public.Host, usualPort)}
	s.url = s.origin.String()
	return nil
}

func (s *site) nameLocal(ctx context.Context, bound netip.AddrPort) error {
	v4, v6 := netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()
	addr, host := bound.Addr().Unmap(), api.LocalHost
	switch {
	case addr == v4 || addr == v6:
		// Browsers try both for a name under .localhost. If the other were left
		// free, a program could listen there and steal the login.
		other := map[netip.Addr]netip.Addr{v4: v6, v6: v4}[addr]
		if _, err := s.add(ctx, netip.AddrPortFrom(other, bound.Port()).String()); errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
	case addr.IsLoopback():
		host = addr.String()
	default:
		return fmt.Errorf("listening on %s, beyond loopback, needs public_url, "+
			"the https address of a reverse proxy in front: a login must not cross a network in the clear", addr)
	}
	if err := s.namePublic("http://" + net.JoinHostPort(host, strconv.Itoa(int(bound.Port())))); err != nil {
		return err
	}
	s.url = "http://" + netip.AddrPortFrom(addr, bound.Port()).String()
	return nil
}

// listenForAgents opens the listener for MCP over HTTP, if the settings ask for one.
func (s *Server) listenForAgents(ctx context.Context, cfg config.MCP) (api.MCP, net.Listener, error) {
	if cfg.Listen == "" {
		return api.MCP{}, nil, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		return api.MCP{}, nil, fmt.Errorf("mcp.listen: %w", err)
	}
	s.onClose(func() { _ = listener.Close() })
	s.opts.Config.MCP.Listen = listener.Addr().String()
	bound, err := netip.ParseAddrPort(listener.Addr().String())
	host, note := bound.Addr().Unmap().String(), ""
	if !bound.Addr().IsLoopback() {
		host, note = append(slices.Clip(cfg.Hosts), "127.0.0.1")[0], " It is beyond loopback, and has no TLS: keep it on a private network."
	}
	address := "http://" + net.JoinHostPort(host, strconv.Itoa(int(bound.Port()))) + api.MCPPath
	s.note("Agents outside reach MCP at " + address + `, with a token from "carrel token mcp".` + note)
	return api.MCP{URL: address, Hosts: cfg.Hosts}, listener, err
}
