package app

import (
	"context"
	"log/slog"

	"github.com/carrel-dev/carrel/server/internal/assets"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/engine"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/proxy"
)

// NewProxy prepares the data folder and listens on the proxy's socket. The
// function that it returns serves until its context ends.
func NewProxy(cfg config.Config, allowFolder func(string) bool, log *slog.Logger) (serve func(context.Context) error, err error) {
	guest, err := assets.Guest()
	if err != nil {
		return nil, err
	}
	dockerHost, err := engine.Find(cfg.Proxy.DockerHost)
	if err != nil {
		return nil, err
	}
	proxy, err := proxy.New(proxy.Options{
		Policy: docker.PolicyFor(cfg), DockerHost: dockerHost, ServerUID: cfg.Proxy.ServerUID,
		MaxContainers: cfg.Proxy.MaxContainers, Guest: guest, AllowFolder: allowFolder, Log: log,
	})
	if err != nil {
		return nil, err
	}
	listener, err := proxy.Listen(cfg.ProxySocket())
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error { return proxy.Serve(ctx, listener) }, nil
}
