package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// leaveModes undoes what a full-screen program may have left on: the second
// screen, mouse and focus reports, bracketed paste, key modes, a hidden cursor.
const leaveModes = "\x1b[?1047l\x1b[?1000;1002;1003;1004;1006;2004;1l\x1b>\x1b[=0u\x1b[>4m\x1b[?25h\x1b[m"

func shellCommand(g *globals) *cobra.Command {
	var name, attach string
	cmd := g.inSession(&cobra.Command{
		Use:   "shell",
		Short: "Open a terminal in a session",
		Long:  "Open a terminal in a session. It is also a tab in the IDE, and lasts until its shell ends.",
		Args:  cobra.NoArgs,
	}, func(ctx context.Context, conn *client.Conn, at place, _ []string) (int, error) {
		if session, _ := conn.Session(); session.State != protocol.StateRunning {
			fmt.Fprintln(os.Stderr, "carrel: waiting for the sandbox…")
		}
		// A new terminal is shown from its first byte, below what is on the
		// screen. An old one is redrawn.
		var request protocol.Attach
		var err error
		if attach != "" {
			request.Terminal, err = findTerminal(ctx, conn, attach)
		} else {
			var opened protocol.Terminal
			cols, rows := windowSize()
			opened, err = conn.OpenTerminal(ctx, protocol.OpenTerminal{Name: name, Dir: at.dir, Cols: cols, Rows: rows})
			request.Terminal, request.Offset = opened.ID, new(int64)
		}
		if err != nil {
			return 0, err
		}
		terminal, err := conn.Attach(ctx, request)
		if err != nil {
			return 0, err
		}
		if err := interact(ctx, conn, terminal, attach == ""); err != nil {
			return 0, fmt.Errorf(`%w. If the terminal is still running, "carrel shell --attach %s" returns to it`, err, request.Terminal)
		}
		return terminal.ExitCode(), nil
	})
	connected := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		defer leaveSandbox()
		return connected(cmd, args)
	}
	cmd.Flags().StringVar(&name, "name", "", "the terminal's name")
	cmd.Flags().StringVar(&attach, "attach", "", "return to the `terminal` of this name or id")
	cmd.MarkFlagsMutuallyExclusive("name", "attach")
	return cmd
}

// leaveSandbox keeps what was typed for the sandbox from the host's shell, which
// reads this terminal next, and says whose prompt follows.
func leaveSandbox() {
	if stdin := int(os.Stdin.Fd()); term.IsTerminal(stdin) && inForeground(stdin) {
		_ = discardInput(stdin)
		fmt.Fprintln(os.Stderr, "\r\ncarrel: back on this machine, outside the sandbox")
	}
}

// inForeground reports whether this process may read the terminal without being stopped.
func inForeground(terminal int) bool {
	group, err := unix.IoctlGetInt(terminal, unix.TIOCGPGRP)
	return err != nil || int(int32(group)) == unix.Getpgrp() //nolint:gosec // The kernel wrote a pid_t.
}

func findTerminal(ctx context.Context, conn *client.Conn, key string) (string, error) {
	terminals, err := conn.Terminals(ctx)
	if err != nil {
		return "", err
	}
	var names []string
	for _, terminal := range terminals {
		if terminal.ID == key || terminal.Name == key {
			return terminal.ID, nil
		}
		names = append(names, terminal.Name)
	}
	return "", fmt.Errorf("the session has no terminal %q; it has %q", key, names)
}

func windowSize() (cols, rows int) {
	cols, rows, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || cols < 2 || rows < 1 {
		return 80, 24
	}
	return min(cols, protocol.MaxCols), min(rows, protocol.MaxRows)
}

// interact joins this process's terminal to the remote one until its shell ends.
// The end of input ends only a terminal that is this command's own.
func interact(ctx context.Context, conn *client.Conn, terminal *client.Terminal, own bool) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	if stdin := int(os.Stdin.Fd()); term.IsTerminal(stdin) {
		saved, err := term.MakeRaw(stdin)
		if err != nil {
			return err
		}
		defer term.Restore(stdin, saved) //nolint:errcheck // The terminal is gone.
	}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		defer fmt.Print(leaveModes)
		_ = terminal.Resize(windowSize())
	}
	go func() {
		if _, err := io.Copy(terminal, os.Stdin); err == nil && own {
			endInput(ctx, terminal)
		}
	}()
	shown := make(chan error, 1)
	go func() {
		_, err := io.Copy(os.Stdout, terminal)
		shown <- err
	}()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	session, changed := conn.Session()
	for {
		select {
		case err := <-shown:
			return err
		case <-ctx.Done():
			return errors.New("interrupted")
		case <-resized:
			_ = terminal.Resize(windowSize())
		case <-changed:
			before := session
			if session, changed = conn.Session(); hasNewNotice(before, session) {
				fmt.Fprintf(os.Stderr, "\r\ncarrel: %s\r\n", describeNotice(session))
			}
		}
	}
}

// endInput keeps pressing Ctrl-D, because a terminal has no lasting end of input.
func endInput(ctx context.Context, terminal *client.Terminal) {
	for err := error(nil); err == nil; {
		select {
		case <-time.After(500 * time.Millisecond):
			_, err = terminal.Write([]byte{'D' & 0x1f})
		case <-ctx.Done():
			return
		}
	}
}
