package app

import (
	"net/http"
	"time"

	"github.com/carrel-dev/carrel/server/internal/agent/tool"
	"github.com/carrel-dev/carrel/server/internal/agent/tool/broker"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/network/egress"
	"github.com/carrel-dev/carrel/server/internal/network/packages"
	"github.com/carrel-dev/carrel/server/internal/store"
)

// startGateway assembles what runs tools, and tells of all that is amiss with its packs and policy.
func (s *Server) startGateway(opts Options, network *egress.Service, host packages.Host, client *http.Client) (*tool.Gateway, error) {
	cfg := opts.Config
	gateway, err := tool.New(tool.Options{
		Settings: cfg.Tools, Dir: cfg.ToolsDir(), StateDir: cfg.StateDir(), Gate: network.Gate, Containers: s.sessions, Log: opts.Log, Now: time.Now,
		Connect: func(l *link.Link, p store.Project, hosts []string) (tool.Egress, error) {
			return network.AttachWorker(l, p, hosts)
		},
		Broker: broker.Broker{Configured: cfg.Tools.Credentials, Stored: network.Vault.Unbound, Command: host.Command, Client: client},
	})
	if err != nil {
		return nil, err
	}
	s.onClose(gateway.Close)
	for _, warning := range gateway.List().Warnings {
		opts.Log.Warn(warning)
	}
	if cfg.Tools.AllowUnsigned {
		opts.Log.Warn("tools.allow_unsigned is on: a pack needs no signature")
	}
	return gateway, nil
}
