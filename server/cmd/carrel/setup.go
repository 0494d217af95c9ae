package main

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/internal/assets"
	"github.com/carrel-dev/carrel/server/internal/ops/setup"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/engine"
)

func setupCommand(g *globals) *cobra.Command {
	var req setup.Request
	var check, dryRun bool
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Write the secrets, settings and Compose file of an HTTPS deployment",
		Long: "Write the secrets, settings and Compose file of an HTTPS deployment, and make the services' image.\n" +
			"A later run remembers the flags, so give only those that change. An empty value turns one off.",
		Example: "  sudo carrel setup --domain ide.example.com --cert fullchain.pem --key key.pem\n" +
			"  sudo carrel setup --domain ide.example.com --acme-dns cloudflare --acme-env dns.env",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if g.configFile != "" {
				return exitError{exitUsage, errors.New("setup writes a whole folder: name it with --dir, not --config")}
			}
			if check {
				if err := setup.Check(req.Dir); err != nil {
					return err
				}
				return g.print(map[string]bool{"ok": true}, "The secrets and settings are in order.")
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			req.Options.DataDir, req.Given = g.dataDir, cmd.Flags().Changed
			report, err := runSetup(ctx, req, dryRun)
			if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
				return errors.Join(err, errors.New("setup gives files to other users, so run it with sudo"))
			} else if err != nil {
				return err
			}
			if dryRun {
				return g.print(report, "Nothing was written. Without --dry-run:\n\n"+report.String())
			}
			return g.print(report, report.String())
		},
	}
	flags, o, usual := cmd.Flags(), &req.Options, setup.Defaults()
	flags.SortFlags = false
	flags.StringVar(&o.Domain, "domain", "", "the `name` at which browsers reach Carrel")
	flags.StringVar(&o.PreviewDomain, "preview-domain", "", "the `name` that previews are under, if not --domain")
	flags.StringVar(&o.Cert, "cert", "", "a PEM `file` with your certificate and its chain")
	flags.StringVar(&o.Key, "key", "", "a PEM `file` with its key")
	flags.StringVar(&o.ACMEDNS, "acme-dns", "", "get certificates by ACME, through the DNS provider with this `code`")
	flags.StringVar(&o.ACMEEnv, "acme-env", "", "a `file` with that provider's credentials, as NAME=value lines")
	flags.StringVar(&o.ACMEEmail, "acme-email", "", "the `address` of the ACME account")
	flags.StringVar(&o.ACMEServer, "acme-server", usual.ACMEServer, "the ACME directory's `URL`")
	flags.StringVar(&o.ACMECA, "acme-ca", "", "a PEM `file` with the root of a private ACME server")
	flags.StringVar(&o.ClientCA, "client-ca", "", "admit only clients with a certificate from an authority in this PEM `file`")
	flags.StringVar(&o.Issuer, "oidc-issuer", "", "log users in with the OIDC provider at this `URL`")
	flags.StringVar(&o.ClientID, "oidc-client-id", "", "Carrel's client `id` at the OIDC provider")
	flags.StringVar(&o.ClientSecret, "oidc-client-secret-file", "", "a `file` with the OIDC client secret")
	flags.StringVar(&o.Claim, "oidc-claim", "", "the `claim` that names a user")
	flags.StringVar(&o.ForwardAuth, "forward-auth", "", "log users in with the forward-auth service at this `URL`")
	flags.StringVar(&o.Header, "forward-auth-header", usual.Header, "the `header` in which the forward-auth service names the user")
	flags.StringSliceVar(&o.Users, "allow", nil, "the `users` who may log in: names, or *@example.com")
	flags.StringSliceVar(&o.AlertUsers, "alert", nil, "the `users` who see the whole server's alerts")
	flags.StringVar(&req.Dir, "dir", setup.DefaultDir, "the `folder` of the settings")
	flags.IntVar(&o.UID, "uid", usual.UID, "the server's `uid`; Traefik gets the next uid")
	flags.StringVar(&o.Subnet, "subnet", usual.Subnet, "the services' private `network`")
	flags.BoolVar(&req.Force, "force", false, "replace edited files that must change, and keep each as NAME.old")
	flags.BoolVar(&dryRun, "dry-run", false, "check the flags and say what would be written")
	flags.BoolVar(&check, "check", false, "only check that the secrets and settings in --dir are complete and valid")
	return cmd
}

func runSetup(ctx context.Context, req setup.Request, dryRun bool) (none setup.Report, err error) {
	if _, err := assets.Guest(); err != nil {
		return none, err
	}
	image, err := setup.NewImage()
	if err != nil {
		return none, err
	}
	docker, err := engine.Connect("")
	if err != nil {
		return none, err
	}
	defer docker.Close()
	host, err := image.Host(ctx, docker)
	if err != nil {
		return none, err
	}
	plan, err := setup.Prepare(req, host)
	switch {
	case err != nil:
		return none, err
	case dryRun:
		return plan.Report(), nil
	case os.Geteuid() != 0:
		return none, fs.ErrPermission
	}
	if err := image.Load(ctx, docker); err != nil {
		return none, err
	}
	return plan.Report(), plan.Write()
}
