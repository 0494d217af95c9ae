package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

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

// place is where a command is to act.
type place struct {
	session string
	// dir is the current folder, relative to the project's. It is empty if the session was named.
	dir string
}

// resolve returns a path as the sandbox has it. A relative one starts from p.
func (p place) resolve(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return strings.TrimSuffix(path.Join("/workspace", p.dir)+"/"+name, "/")
}

// pickPlace returns the session that was named, else the one on the current folder.
// It never guesses: a command meant for one folder must not change another.
func pickPlace(ctx context.Context, c *client.Client, arg string) (place, error) {
	if id, err := namedSession(ctx, c, arg); id != "" || err != nil {
		return place{session: id}, err
	}
	me, err := c.Me(ctx)
	if err != nil || c.HasSessionToken() { // Such a token names its session.
		return place{session: me.Session}, err
	}
	projects, err := c.Projects(ctx)
	if err != nil {
		return place{}, err
	}
	sessions, err := c.Sessions(ctx)
	if err != nil {
		return place{}, err
	}
	project, dir, inside := projectHere(projects)
	switch {
	case !inside && len(sessions) == 0:
		return place{}, errors.New(`you have no session: make one with "carrel up DIR" or "carrel session new PROJECT"`)
	case !inside:
		return place{}, outsideError("name a session (--session or CARREL_SESSION)", sessions, func(s protocol.Session) []string {
			return []string{s.ID, s.Name, string(s.State), s.Project.Path}
		})
	}
	here := slices.DeleteFunc(sessions, func(s protocol.Session) bool { return s.Project.ID != project.ID })
	session, found := latest(here, func(s protocol.Session) bool { return s.ID == me.Session })
	if !found {
		session, found = latest(here, func(protocol.Session) bool { return true })
	}
	if !found {
		return place{}, fmt.Errorf(`the project %q has no session: make one with "carrel session new"`, project.Name)
	}
	return place{session.ID, dir}, nil
}

// pickSession is pickPlace, for a command that takes no path.
func pickSession(ctx context.Context, c *client.Client, arg string) (string, error) {
	at, err := pickPlace(ctx, c, arg)
	return at.session, err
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

// projectHere returns the project that holds the current folder, and the path from one to the other.
// It compares folders and not their names, which can differ in case or lead through links.
func projectHere(projects []protocol.Project) (project protocol.Project, dir string, found bool) {
	current, err := os.Getwd()
	if err == nil {
		current, err = filepath.EvalSymlinks(current)
	}
	if err != nil {
		return project, "", false
	}
	for _, p := range projects {
		root, err := os.Stat(p.Path)
		if err != nil {
			continue // It may be on another machine.
		}
		for above, below := current, ""; ; above, below = filepath.Dir(above), path.Join(filepath.Base(above), below) {
			if info, err := os.Stat(above); err == nil && os.SameFile(info, root) {
				return p, below, true
			} else if above == filepath.Dir(above) {
				break
			}
		}
	}
	return project, "", false
}

// outsideError refuses a command that was run outside every project, and lists what it could name.
func outsideError[T any](remedy string, choices []T, row func(T) []string) error {
	var list strings.Builder
	table := tabwriter.NewWriter(&list, 0, 0, 2, ' ', 0)
	for _, choice := range choices {
		fmt.Fprint(table, "\n")
		for _, cell := range row(choice) {
			fmt.Fprint(table, "\t", oneLine(cell))
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return fmt.Errorf("the current folder is in none of your projects. Go into one, or %s:%s", remedy, list.String())
}

// pickProject returns the project that was named, else the one on the current folder.
func pickProject(ctx context.Context, c *client.Client, arg string) (string, error) {
	if arg != "" {
		return projectKey(arg), nil
	}
	projects, err := c.Projects(ctx)
	if err != nil {
		return "", err
	} else if len(projects) == 0 {
		return "", errors.New(`you have no project: add one with "carrel project add"`)
	} else if project, _, inside := projectHere(projects); inside {
		return project.ID, nil
	}
	return "", outsideError("name it", projects, func(p protocol.Project) []string { return []string{p.ID, p.Name, p.Path} })
}

// withSession gives a command the id of the session that it is for.
func (g *globals) withSession(cmd *cobra.Command, run func(ctx context.Context, c *client.Client, session string, args []string) error) *cobra.Command {
	return g.withPlace(cmd, func(ctx context.Context, c *client.Client, at place, args []string) error {
		return run(ctx, c, at.session, args)
	})
}

// withPlace is withSession, for a command that takes paths.
func (g *globals) withPlace(cmd *cobra.Command, run func(ctx context.Context, c *client.Client, at place, args []string) error) *cobra.Command {
	var session string
	addSessionFlag(cmd, &session)
	cmd.RunE = g.withClient(func(ctx context.Context, c *client.Client, args []string) error {
		at, err := pickPlace(ctx, c, session)
		if err != nil {
			return err
		}
		return run(ctx, c, at, args)
	})
	return cmd
}
