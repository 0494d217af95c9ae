package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func addSessionFlag(cmd *cobra.Command, session *string) {
	cmd.Flags().StringVarP(session, "session", "s", "", "the session's `id` or name (default: CARREL_SESSION, else the one for this folder)")
}

// listSessions returns nothing to a session token, which may not list.
func listSessions(ctx context.Context, c *client.Client) ([]protocol.Session, error) {
	if c.HasSessionToken() {
		return nil, nil
	}
	return c.Sessions(ctx)
}

// namedSession returns the id of the session that an argument or CARREL_SESSION
// names, or "" if neither is given.
func namedSession(ctx context.Context, c *client.Client, arg string) (string, error) {
	name := cmp.Or(arg, strings.TrimSpace(os.Getenv("CARREL_SESSION")))
	if name == "" {
		return "", nil
	}
	sessions, err := listSessions(ctx, c)
	if err != nil || slices.ContainsFunc(sessions, func(s protocol.Session) bool { return s.ID == name || s.Alias == name }) {
		return name, err
	}
	switch named := slices.DeleteFunc(sessions, func(s protocol.Session) bool { return s.Name != name }); len(named) {
	case 0:
		return name, nil // The server has the words for that.
	case 1:
		return named[0].ID, nil
	default:
		return "", fmt.Errorf("%d sessions are named %q: give an id", len(named), name)
	}
}

// pickSession returns the session that was named, else the one on the current
// folder, else the one that "carrel up" opened, else the only one.
func pickSession(ctx context.Context, c *client.Client, arg string) (string, error) {
	if id, err := namedSession(ctx, c, arg); id != "" || err != nil {
		return id, err
	}
	me, err := c.Me(ctx)
	if err != nil {
		return "", err
	}
	sessions, err := listSessions(ctx, c)
	if err != nil {
		return "", err
	}
	here := slices.DeleteFunc(slices.Clone(sessions), func(s protocol.Session) bool { return !holdsWorkingDir(s.Project) })
	if session, found := latest(here, func(s protocol.Session) bool { return s.ID == me.Session }); found {
		return session.ID, nil
	} else if session, found := latest(here, func(protocol.Session) bool { return true }); found {
		return session.ID, nil
	}
	switch {
	case me.Session != "":
		return me.Session, nil
	case len(sessions) == 1:
		return sessions[0].ID, nil
	case len(sessions) == 0:
		return "", errors.New(`you have no session: make one with "carrel session new PROJECT"`)
	}
	return "", errors.New(`you have several sessions: pick one from "carrel session ls" with --session or CARREL_SESSION`)
}

// latest returns the newest matching session, preferring one that is not stopped.
func latest(sessions []protocol.Session, match func(protocol.Session) bool) (best protocol.Session, found bool) {
	for _, s := range sessions {
		if match(s) && (!found || s.State != protocol.StateStopped || best.State == protocol.StateStopped) {
			best, found = s, true
		}
	}
	return best, found
}

func holdsWorkingDir(p protocol.Project) bool {
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err == nil {
		dir, err = filepath.Rel(p.Path, dir)
	}
	return err == nil && filepath.IsLocal(dir)
}

// pickProject returns the project that was named, else the one on the current
// folder, else the only one.
func pickProject(ctx context.Context, c *client.Client, arg string) (string, error) {
	if arg != "" {
		return projectKey(arg), nil
	}
	projects, err := c.Projects(ctx)
	switch here := slices.IndexFunc(projects, holdsWorkingDir); {
	case err != nil:
		return "", err
	case here >= 0:
		return projects[here].ID, nil
	case len(projects) == 1:
		return projects[0].ID, nil
	}
	return "", errors.New(`name a project from "carrel project ls"`)
}

// withSession gives a command the id of the session that it is for.
func (g *globals) withSession(cmd *cobra.Command, run func(ctx context.Context, c *client.Client, session string, args []string) error) *cobra.Command {
	var session string
	addSessionFlag(cmd, &session)
	cmd.RunE = g.withClient(func(ctx context.Context, c *client.Client, args []string) error {
		id, err := pickSession(ctx, c, session)
		if err != nil {
			return err
		}
		return run(ctx, c, id, args)
	})
	return cmd
}
