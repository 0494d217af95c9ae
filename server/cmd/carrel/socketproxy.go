package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/internal/app"
)

func proxyCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "socket-proxy",
		Short: "Run the socket proxy, the only process that holds the Docker socket",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.config()
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			log := newLogger(cfg.Log)
			serve, err := app.NewProxy(cfg, func(path string) bool { return slices.Contains(cfg.Projects.Folders, path) }, log)
			if err != nil {
				return err
			}
			log.Info("serving", "socket", cfg.ProxySocket(), "version", version)
			return serve(ctx)
		},
	}
}
