package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// guestPath is the path of the carrel binary inside a sandbox.
const guestPath = "/usr/local/bin/carrel"

func mcpCommand(g *globals) *cobra.Command {
	return g.inSession(&cobra.Command{
		Use: "mcp", Short: "Serve a session's MCP tools on standard input and output", Args: cobra.NoArgs,
		Long: "Serve the MCP tools that an agent in the session's sandbox has, on standard input and output.\n" +
			`For commands and files too, use MCP over HTTP: see "carrel token mcp".`,
	}, func(ctx context.Context, conn *client.Conn, _ location, _ []string) (int, error) {
		command := client.Command{Argv: []string{guestPath, "mcp"}, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
		result, err := conn.Exec(ctx, command)
		return result.ExitCode, err
	})
}

func mcpTokenCommand(g *globals) *cobra.Command {
	var session, name string
	var readOnly bool
	var lifetime time.Duration
	cmd := &cobra.Command{
		Use: "mcp", Short: "Print a new token for MCP over HTTP, which reaches one session",
		Args: cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
			if lifetime < time.Minute {
				return errors.New("--for must be at least 1m")
			}
			return nil
		}),
		RunE: g.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			id, err := pickSession(ctx, c, session)
			if err != nil {
				return err
			}
			tier := protocol.TierFull
			if readOnly {
				tier = protocol.TierRead
			}
			token, err := c.NewMCPToken(ctx, id, protocol.NewMCPToken{Name: name, Tier: tier, Minutes: int(lifetime.Minutes())})
			if err != nil {
				return err
			}
			if !g.json {
				fmt.Fprintf(os.Stderr, "Send it as a bearer token to %s, until %s.\n", plain(token.URL), localTime(token.ExpiresAt))
			}
			return g.print(token, token.Token)
		}),
	}
	addSessionFlag(cmd, &session)
	cmd.Flags().StringVar(&name, "name", "", "what the token is for")
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "let the token read, but not run or change anything")
	cmd.Flags().DurationVar(&lifetime, "for", 24*time.Hour, "how long it lasts, up to 2160h")
	return cmd
}
