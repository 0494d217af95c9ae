package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func tokenCommand(g *globals) *cobra.Command {
	var session string
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Print a session's token; make login links and API tokens",
		Long:  "With no subcommand, print a JWT that reaches one session for 4 hours.",
		Args:  cobra.NoArgs,
		RunE: g.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			id, err := pickSession(ctx, c, session)
			if err != nil {
				return err
			}
			token, err := c.SessionToken(ctx, id)
			if err != nil {
				return err
			}
			return g.print(token, token.Token)
		}),
	}
	addSessionFlag(cmd, &session)
	cmd.AddCommand(loginCommand(g), apiTokenCommand(g), mcpTokenCommand(g), &cobra.Command{
		Use: "ls", Short: "List API tokens and logins", Args: cobra.NoArgs,
		RunE: g.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			tokens, err := c.APITokens(ctx)
			if err != nil {
				return err
			}
			return printTable(g, tokens, "ID KIND NAME CREATED EXPIRES", func(t protocol.APIToken) []string {
				return []string{t.ID, t.Kind, t.Name, localTime(t.CreatedAt), localTime(t.ExpiresAt)}
			})
		}),
	}, revokeCommand(g))
	return g.addUserFlag(cmd)
}

func revokeCommand(g *globals) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "revoke ID", Short: "End an API token or a login, and the credentials that were made with it",
		Args: func(cmd *cobra.Command, args []string) error {
			if all {
				return cobra.NoArgs(cmd, args)
			}
			return cobra.ExactArgs(1)(cmd, args)
		},
		RunE: g.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if all {
				return c.LogoutEverywhere(ctx, protocol.LogoutEverywhere{Tokens: true})
			}
			return c.RevokeAPIToken(ctx, args[0])
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "end every login, link and token of the user")
	return cmd
}

func loginCommand(g *globals) *cobra.Command {
	var req protocol.NewLoginLink
	cmd := &cobra.Command{
		Use: "login", Short: "Print a link that logs one browser in", Args: cobra.NoArgs,
		RunE: g.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			var err error
			if req.Session, err = namedSession(ctx, c, req.Session); err != nil {
				return err
			}
			link, err := c.LoginLink(ctx, req)
			if err != nil {
				return err
			}
			return g.print(link, link.URL)
		}),
	}
	addSessionFlag(cmd, &req.Session)
	return cmd
}

func apiTokenCommand(g *globals) *cobra.Command {
	var req protocol.NewAPIToken
	cmd := &cobra.Command{
		Use: "api", Short: "Print a new API token, for CARREL_TOKEN", Args: cobra.NoArgs,
		RunE: g.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			token, err := c.NewAPIToken(ctx, req)
			if err != nil {
				return err
			}
			return g.print(token, token.Token)
		}),
	}
	cmd.Flags().StringVar(&req.Name, "name", "command line", "what the token is for")
	cmd.Flags().IntVar(&req.Days, "days", 90, "how long it lasts")
	return cmd
}
