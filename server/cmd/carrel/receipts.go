package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/internal/app"
	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

func receiptsCommand(g *globals) *cobra.Command {
	var query client.ReceiptQuery
	list := g.addUserFlag(&cobra.Command{
		Use: "ls", Short: "List the latest receipts, oldest first", Args: cobra.NoArgs,
		RunE: g.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			receipts, err := c.Receipts(ctx, query)
			if err != nil {
				return err
			}
			slices.Reverse(receipts)
			return printTable(g, receipts, "SEQ TIME USER SESSION ACTION VERDICT ABOUT REASON", func(r protocol.Receipt) []string {
				if r.Count > 1 {
					r.Reason += fmt.Sprintf(" (%d times)", r.Count)
				}
				about := strings.TrimSpace(r.Detail["secret"] + " " + r.Detail[protocol.AskHost] + r.Detail[protocol.AskGit])
				return []string{strconv.FormatInt(r.Seq, 10), localTime(r.Time), cmp.Or(r.User, "-"), cmp.Or(r.Session, "-"), r.Action, r.Verdict, cmp.Or(about, "-"), r.Reason}
			})
		}),
	})
	list.Flags().IntVar(&query.Limit, "limit", 100, "how many to list, up to 1000")
	list.Flags().Int64Var(&query.Before, "before", 0, "list those before this sequence `number`")
	return group("receipts", "Read and check the audit log", list, &cobra.Command{
		Use:   "verify",
		Short: "Check that no receipt was altered, removed or reordered",
		Long:  "Check the receipts in the data folder on this machine. The server need not be running, and is not asked.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return verifyReceipts(cmd.Context(), g) },
	})
}

func verifyReceipts(ctx context.Context, g *globals) error {
	cfg, err := g.localConfig(ctx)
	if err != nil {
		return err
	}
	db, err := store.OpenReadOnly(ctx, app.DatabaseFile(cfg))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s holds no receipts: run this on the server's machine, with its --data-dir or --config", cfg.DataDir)
	} else if err != nil {
		return err
	}
	defer db.Close()
	sound, err := gate.Verify(ctx, db, cfg.StateDir())
	if err == nil {
		return g.print(map[string]any{"ok": true, "receipts": sound}, fmt.Sprintf("All %d receipts in %s are intact.", sound, cfg.DataDir))
	}
	if g.json {
		return errors.Join(err, printJSON(map[string]any{"ok": false, "receipts": sound, "error": err.Error()}))
	}
	return err
}
