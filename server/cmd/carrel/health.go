package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker"
)

func healthCommand(g *globals) *cobra.Command {
	var ready, proxy bool
	cmd := &cobra.Command{
		Use: "health", Short: "Check that the server answers", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), 10*time.Second)
			defer cancel()
			check := g.checkServer
			if proxy {
				check = g.checkProxy
			}
			if err := check(ctx, ready); err != nil {
				return err
			}
			return g.print(map[string]string{"status": "ok"}, "ok")
		},
	}
	cmd.Flags().BoolVar(&ready, "ready", false, "also check the database, the socket proxy, the engine and free space")
	cmd.Flags().BoolVar(&proxy, "proxy", false, "check the socket proxy instead of the server")
	cmd.MarkFlagsMutuallyExclusive("ready", "proxy")
	return cmd
}

func (g *globals) checkServer(ctx context.Context, ready bool) error {
	c, err := g.client(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if ready {
		return c.Ready(ctx)
	}
	return c.Health(ctx)
}

func (g *globals) checkProxy(ctx context.Context, _ bool) error {
	cfg, err := g.localConfig(ctx)
	if err == nil {
		_, err = docker.NewProxy(cfg.ProxySocket(), cfg.DataDir).Refusals(ctx)
	}
	return err
}
