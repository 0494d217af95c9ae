package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func debugCommand(g *globals) *cobra.Command {
	var length time.Duration
	grant := g.withSession(&cobra.Command{
		Use: "grant", Short: "Let agents outside the sandbox debug, for a limited time",
		Long: "For a limited time, let the session's MCP tokens use the debugger, and let its break-glass sidecar run.\n" +
			"When the time is up the debugger detaches, and the programs keep running.",
		Args: cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
			if length < time.Second || length > protocol.MaxDebugGrant {
				return fmt.Errorf("--for is from 1s to %.0fh", protocol.MaxDebugGrant.Hours())
			}
			return nil
		}),
	}, func(ctx context.Context, c *client.Client, session string, _ []string) error {
		granted, err := c.GrantDebugging(ctx, session, length)
		if err != nil {
			return err
		}
		return g.print(granted, fmt.Sprintf(`Agents outside may debug the session until %s. "carrel debug revoke" ends that sooner.`,
			localTime(granted.ExpiresAt)))
	})
	grant.Flags().DurationVar(&length, "for", 30*time.Minute, "how long it lasts, up to 8h")
	revoke := g.withSession(&cobra.Command{
		Use: "revoke", Short: "End the grant, and withdraw what you allowed at the debugger's prompts", Args: cobra.NoArgs,
	},
		func(ctx context.Context, c *client.Client, session string, _ []string) error {
			return c.RevokeDebugging(ctx, session)
		})
	return g.addUserFlag(group("debug", "Grant and revoke the use of the debugger", grant, revoke))
}
