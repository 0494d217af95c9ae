package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/internal/app"
)

func serveCommand(g *globals) *cobra.Command {
	return g.addListenFlag(&cobra.Command{
		Use:   "serve",
		Short: "Run the server, which reaches Docker only through the socket proxy",
		Long: "Run the server. It needs JWT_SECRET, and \"carrel socket-proxy\" on the same data folder.\n" +
			"Sandboxes keep running when it ends.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := g.config()
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			server, err := app.Start(ctx, app.Options{
				Config: cfg, Getenv: os.Getenv, Environ: os.Environ(), Version: version, Log: newLogger(cfg.Log),
			})
			if err != nil {
				return err
			}
			defer server.Close()
			return server.Wait(ctx)
		},
	})
}
