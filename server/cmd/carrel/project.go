package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func projectCommand(g *globals) *cobra.Command {
	var req protocol.NewProject
	add := &cobra.Command{
		Use:   "add [DIR]",
		Short: "Add a folder as a project, or with only --name make an empty one",
		Args: cobra.MatchAll(cobra.MaximumNArgs(1), func(_ *cobra.Command, args []string) error {
			if optional(args) == "" && req.Name == "" {
				return errors.New("give a folder, or --name for a new, empty project")
			}
			return nil
		}),
		RunE: g.withClient(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if dir := optional(args); dir != "" {
				if req.Path, err = filepath.Abs(dir); err != nil {
					return err
				}
			}
			project, err := c.AddProject(ctx, req)
			if err != nil {
				return err
			}
			return g.print(project, project.ID)
		}),
	}
	add.Flags().StringVar(&req.Name, "name", "", "the project's name (default: the folder's)")
	return g.addUserFlag(group("project", "List, add, clone and forget projects", add, cloneCommand(g), &cobra.Command{
		Use: "ls", Short: "List projects", Args: cobra.NoArgs,
		RunE: g.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			projects, err := c.Projects(ctx)
			if err != nil {
				return err
			}
			return printTable(g, projects, "ID NAME PATH", func(p protocol.Project) []string { return []string{p.ID, p.Name, p.Path} })
		}),
	}, &cobra.Command{
		Use: "rm PROJECT", Short: "Forget a project and its stopped sessions; no file is deleted", Args: cobra.ExactArgs(1),
		RunE: g.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			project, err := c.RemoveProject(ctx, projectKey(args[0]))
			if err != nil {
				return err
			}
			return g.print(project, fmt.Sprintf("Forgot %s. Its files remain in %s.", project.Name, project.Path))
		}),
	}))
}

func cloneCommand(g *globals) *cobra.Command {
	var req protocol.NewClone
	cmd := &cobra.Command{
		Use: "clone URL", Short: "Make a project from a git repository, and start a session on it", Args: cobra.ExactArgs(1),
		Long: "Make a project from a git repository, and start a session on it. Git runs in the sandbox.\n" +
			"The project gets rules that let it reach the host, and use your git token for that repository.",
		RunE: g.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if req.URL = args[0]; term.IsTerminal(int(os.Stderr.Fd())) {
				fmt.Fprintln(os.Stderr, "Cloning in a new sandbox…")
			}
			session, err := c.Clone(ctx, req)
			if err != nil {
				return err
			}
			fmt.Fprintf(os.Stderr, "Cloned into %s. Its session %s is running.\n", plain(session.Project.Path), plain(session.ID))
			return g.print(session.Project, session.Project.ID)
		}),
	}
	cmd.Flags().StringVar(&req.Name, "name", "", "the project's name (default: the repository's)")
	return cmd
}

// projectNames gives the name for each project's id, and else the id.
func projectNames(ctx context.Context, c *client.Client) func(id string) string {
	projects, _ := c.Projects(ctx)
	return func(id string) string {
		if i := slices.IndexFunc(projects, func(p protocol.Project) bool { return p.ID == id }); i >= 0 {
			return projects[i].Name
		}
		return id
	}
}

// projectKey makes an argument that is written as a relative path absolute.
// Anything else is an id or a name.
func projectKey(arg string) string {
	if arg == "." || arg == ".." || strings.HasPrefix(arg, "./") || strings.HasPrefix(arg, "../") {
		if path, err := filepath.Abs(arg); err == nil {
			return path
		}
	}
	return arg
}
