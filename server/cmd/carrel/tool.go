package main

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// jsonObject is a flag whose value is a JSON object.
type jsonObject struct{ to *map[string]any }

func (o jsonObject) Set(text string) error { return json.Unmarshal([]byte(text), o.to) }
func (jsonObject) String() string          { return "" }
func (jsonObject) Type() string            { return "JSON" }

func toolCommand(g *globals) *cobra.Command {
	var session string
	var request protocol.ToolCall
	var wait time.Duration
	list := &cobra.Command{
		Use: "ls", Short: "List the tools", Args: cobra.NoArgs,
		RunE: g.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			id, err := pickSession(ctx, c, session)
			if err != nil {
				return err
			}
			tools, err := c.Tools(ctx, id)
			if err != nil {
				return err
			} else if g.json {
				return printJSON(tools)
			}
			tools.Print(os.Stdout, os.Stderr)
			return nil
		}),
	}
	send := func(cmd *cobra.Command) error {
		if cmd.Flags().Changed("wait") {
			request.WaitSeconds = new(int(wait.Seconds()))
		}
		return g.callTool(cmd.Context(), session, request)
	}
	run := &cobra.Command{
		Use: "run TOOL [NAME=VALUE...]", Short: "Call a tool, as the session's agent would", Args: cobra.MinimumNArgs(1),
		Long: "Call a tool, as the session's agent would.\n" +
			"The exit status is 0 if it succeeded, 1 if it failed, 2 for an unknown tool or an invalid input,\n" +
			"75 while it awaits approval, 77 if it is denied, 124 if it ran out of time, and 125 if it could not be run.",
		RunE: func(cmd *cobra.Command, args []string) error {
			request.Tool, request.Words = args[0], args[1:]
			return send(cmd)
		},
	}
	run.Flags().BoolVar(&request.DryRun, "dry-run", false, "show the command and the verdict, and run nothing")
	run.Flags().Var(jsonObject{&request.Input}, "input", "the input, as an object")
	result := &cobra.Command{
		Use: "result ID", Short: "Wait for a call that needed approval, and show its result", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request.ID = args[0]
			return send(cmd)
		},
	}
	for _, cmd := range []*cobra.Command{list, run, result} {
		addSessionFlag(cmd, &session)
		if cmd != list {
			cmd.Flags().DurationVar(&wait, "wait", 0, "how long to wait for approval (default: the setting tools.wait)")
		}
	}
	return g.addUserFlag(group("tool", "Run real commands through the gateway", list, run, result))
}

func (g *globals) callTool(ctx context.Context, session string, request protocol.ToolCall) error {
	c, err := g.client(ctx)
	if err != nil {
		return exitError{exitNotRun, err}
	}
	defer c.Close()
	var result protocol.ToolResult
	if session, err = pickSession(ctx, c, session); err == nil {
		result, err = c.CallTool(ctx, session, request)
	}
	if err != nil {
		return exitError{exitNotRun, err}
	}
	if g.json {
		err = printJSON(result)
	} else {
		result.Print(os.Stdout, os.Stderr)
	}
	return exitError{result.ExitStatus(), err}
}
