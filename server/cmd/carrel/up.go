package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/internal/app"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/project"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/image"
	"github.com/carrel-dev/carrel/server/protocol"
)

func upCommand(g *globals) *cobra.Command {
	return g.addListenFlag(&cobra.Command{
		Use:   "up [DIR]",
		Short: "Open a folder in a sandbox, with no configuration",
		Long: "Run the socket proxy, the server and a session on DIR (the current folder by default), and print a link.\n" +
			"Ctrl-C stops the sandboxes. If Carrel is running already, DIR is opened there.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := filepath.Abs(cmp.Or(optionalArg(args), "."))
			if err != nil {
				return err
			}
			resolved, err := project.Resolve(dir)
			if err != nil {
				return err
			}
			cfg, err := g.configFrom(laptopDefaults())
			if err != nil {
				return err
			}
			cfg.Proxy.ServerUID = os.Getuid()
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return up(ctx, g, cfg, dir, resolved)
		},
	})
}

// laptopDefaults returns the defaults of "carrel up". They run the sandbox as the user, so that the user owns the
// files that it writes, let it install packages, and log only warnings, so that the login link stands out.
func laptopDefaults() config.Config {
	cfg := config.Default(os.Getenv)
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		cfg.Sandbox.UID, cfg.Sandbox.GID = uid, cmp.Or(gid, uid)
	}
	cfg.Disk.Allowance = 100 * config.GiB // The user's own folder may be large already.
	cfg.Log.Level, cfg.Egress.Presets = "warn", config.Presets
	return cfg
}

func up(ctx context.Context, g *globals, cfg config.Config, dir, resolved string) error {
	log := newLogger(cfg.Log)
	server, err := app.Start(ctx, app.Options{
		Config: cfg, Getenv: os.Getenv, Environ: os.Environ(), Version: version, Log: log, Laptop: true, Opening: []string{dir, resolved},
	})
	if errors.Is(err, app.ErrRunning) && serverRunning(ctx, cfg) {
		return announce(ctx, g, cfg, dir, nil, "It is served by the Carrel that was running already, with that server's settings.")
	} else if err != nil {
		return err
	}
	defer server.Close()
	if err := rememberUp(cfg); err != nil && cfg.DataDir != config.DefaultDataDir(os.Getenv) {
		log.Warn("other commands will need --data-dir to find this server", "error", err)
	}
	if err = announce(ctx, g, cfg, dir, server.Notes, "Press Ctrl-C to stop."); err == nil {
		err = server.Wait(ctx)
	}
	if ctx.Err() != nil {
		err = nil
	}
	// A mistake on the command line must not end shells that outlived a crash.
	kept, stopErr := server.StopSandboxes(err != nil)
	if kept > 0 {
		err = fmt.Errorf("%w\nSandboxes from an earlier run are still running (%d): the next \"carrel up\" reconnects to them", err, kept)
	}
	return errors.Join(err, stopErr)
}

// announce opens dir in the running server and prints how to reach it.
func announce(ctx context.Context, g *globals, cfg config.Config, dir string, notes []string, footer string) error {
	c := client.Operator(cfg.OperatorSocket(), "")
	defer c.Close()
	session, err := openFolder(ctx, c, cfg, dir)
	if err != nil {
		return err
	}
	link, err := c.LoginLink(ctx, protocol.NewLoginLink{Session: session.ID})
	if err != nil {
		return err
	}
	var said string
	for _, note := range notes {
		said += plain(note) + "\n"
	}
	if !g.json {
		if _, err := exec.LookPath("carrel"); err != nil {
			footer = fmt.Sprintf("\"carrel\" is not on your PATH, so type %s for it.\n%s", plain(os.Args[0]), footer)
		}
		_, err := fmt.Printf("\nCarrel has opened %s in a sandbox.\n%s\n    %s\n\n"+
			"The link logs one browser in, once; \"carrel token login\" prints another.\n%s\n",
			plain(session.Project.Path), said, link.URL, footer)
		return err
	}
	fmt.Fprint(os.Stderr, said)
	me, err := c.Me(ctx)
	if err != nil {
		return err
	}
	token, err := c.SessionToken(ctx, session.ID)
	if err != nil {
		return err
	}
	apiToken, err := c.NewAPIToken(ctx, protocol.NewAPIToken{Name: "carrel up", Days: 7})
	if err != nil {
		return err
	}
	return printJSON(struct {
		URL       string `json:"url"`
		LoginURL  string `json:"login_url"`
		Token     string `json:"token"`
		APIToken  string `json:"api_token"`
		Session   string `json:"session"`
		Container string `json:"container"`
	}{me.URL, link.URL, token.Token, apiToken.Token, session.ID, session.Container})
}

// openFolder returns a running session on dir. It reuses the project's latest session if there is one.
func openFolder(ctx context.Context, c *client.Client, cfg config.Config, dir string) (session protocol.Session, err error) {
	began := time.Now().Truncate(time.Millisecond)
	known, err := c.Projects(ctx)
	if err != nil {
		return session, err
	}
	p, err := c.AddProject(ctx, protocol.NewProject{Path: dir})
	if err != nil {
		return session, err
	}
	printNote(p)
	defer func() {
		// A project that failed to open is removed, since it would block a project above or below it. It is purged
		// only if this call created it, when it holds nothing yet.
		switch {
		case err == nil || slices.ContainsFunc(known, func(other protocol.Project) bool { return other.ID == p.ID }):
		case p.Note == "" && !p.CreatedAt.Before(began):
			_, _ = c.PurgeProject(ctx, p.ID)
		default:
			_, _ = c.RemoveProject(ctx, p.ID)
		}
	}()
	if err := ensureImage(ctx, cfg); err != nil {
		return session, err
	}
	sessions, err := c.Sessions(ctx)
	if err != nil {
		return session, err
	}
	session, found := latestSession(sessions, func(s protocol.Session) bool { return s.Project.ID == p.ID })
	if !found {
		return c.NewSession(ctx, protocol.NewSession{Project: p.ID})
	}
	if _, err := c.StartSession(ctx, session.ID, protocol.StartSession{}); err != nil {
		return session, err
	}
	return awaitLink(ctx, c, session.ID)
}

// awaitLink waits up to 15 seconds for an adopted sandbox to reconnect. A timeout is not an error: the user can
// restart the sandbox from the IDE.
func awaitLink(ctx context.Context, c *client.Client, id string) (protocol.Session, error) {
	conn, err := c.Connect(ctx, id)
	if err != nil {
		return protocol.Session{}, err
	}
	defer conn.Close()
	expired := time.After(15 * time.Second)
	for {
		session, changed := conn.Session()
		switch {
		case session.State == protocol.StateRunning:
			return session, nil
		case session.State == protocol.StateStopped && session.Notice != nil:
			return session, errors.New(session.Notice.Message)
		}
		select {
		case <-changed:
		case <-expired:
			return session, nil
		case <-ctx.Done():
			return session, ctx.Err()
		}
	}
}

func ensureImage(ctx context.Context, cfg config.Config) error {
	if cfg.Sandbox.Image != image.Default {
		return nil
	}
	exists, err := image.Exists(ctx, cfg.Proxy.DockerHost, image.Default)
	if err != nil || exists {
		return err
	}
	fmt.Fprintln(os.Stderr, "Building the sandbox image. This takes a few minutes, the first time only.")
	return image.Build(ctx, image.Options{DockerHost: cfg.Proxy.DockerHost, Tag: image.Default, Progress: os.Stderr})
}

// optionalArg returns the only argument, or "".
func optionalArg(args []string) string { return strings.Join(args, "") }
