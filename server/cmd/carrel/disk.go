package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func diskCommand(g *globals) *cobra.Command {
	type request func(c *client.Client, ctx context.Context, session, path string) (protocol.DiskUse, error)
	command := func(use, short string, args cobra.PositionalArgs, send request) *cobra.Command {
		cmd := &cobra.Command{Use: use, Short: short, Args: args}
		return g.withLocation(cmd, func(ctx context.Context, c *client.Client, at location, args []string) error {
			target := optionalArg(args)
			if target != "" {
				target = protocol.EncodePath(at.resolve(target))
			}
			use, err := send(c, ctx, at.session, target)
			if err != nil {
				return err
			}
			return printDiskUse(g, use)
		})
	}
	return g.addUserFlag(group("disk", "See what uses a project's disk space, and free it, even while paused",
		command("ls [FOLDER]", "List the largest entries of the project or its home", cobra.MaximumNArgs(1), (*client.Client).DiskUse),
		command("rm PATH", "Delete a file or a folder permanently", cobra.ExactArgs(1), (*client.Client).FreeDisk),
	))
}

func printDiskUse(g *globals, use protocol.DiskUse) error {
	if g.json {
		return printJSON(use)
	}
	err := printTable(g, use.Entries, "SIZE PATH", func(e protocol.DiskEntry) []string {
		if e.Folder {
			e.Path += "/"
		}
		return []string{byteSize(e.Size), e.Path}
	})
	if err != nil {
		return err
	}
	summary := fmt.Sprintf("The project uses %s", byteSize(use.Used))
	if use.Allowance > 0 {
		summary += " of " + byteSize(use.Allowance)
	}
	if use.More > 0 {
		summary = fmt.Sprintf("%d smaller entries are not shown. %s", use.More, summary)
	}
	return g.print(nil, "\n"+strings.TrimSpace(fmt.Sprintf("%s, and its disk has %s free. %s", summary, byteSize(use.Free), use.Message)))
}

func byteSize(n int64) string {
	size, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; size >= 1024 && len(units) > 1; units = units[1:] {
		size /= 1024
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[0]
}
