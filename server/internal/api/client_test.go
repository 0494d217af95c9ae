package api

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// These tests check that the Go client and the server agree.

func TestCommandsShareAConnectionAndLoseNothing(t *testing.T) {
	f := newFixture(t)
	conn := f.connect(f.person("alice"))
	var commands sync.WaitGroup
	for range 3 {
		commands.Go(func() {
			input := make([]byte, 3*max(protocol.InputWindow, protocol.OutputWindow))
			rand.Read(input)
			var stdout, stderr bytes.Buffer
			result, err := conn.Exec(t.Context(), client.Command{
				Argv: []string{"sh", "-c", `cat; printf %s "$WORD" >&2; exit 7`}, Env: []string{"WORD=$(x) 'y'"},
				Stdin: bytes.NewReader(input), Stdout: &stdout, Stderr: &stderr,
			})
			outputMatches := bytes.Equal(stdout.Bytes(), input) && stderr.String() == "$(x) 'y'"
			if err != nil || result != (client.Result{ExitCode: 7}) || !outputMatches {
				t.Errorf("got %+v, %v, %d bytes and %q", result, err, stdout.Len(), &stderr)
			}
		})
	}
	commands.Wait()
}

func TestHowCommandsFail(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	conn := f.connect(alice)
	got := testenv.Must(conn.Exec(t.Context(), client.Command{Argv: []string{"sleep", "600"}, Timeout: time.Microsecond}))(t)
	if !got.TimedOut {
		t.Errorf("a timeout: %+v", got)
	}
	got = testenv.Must(conn.Exec(t.Context(), client.Command{Argv: []string{"no-such-command"}}))(t)
	if got.ExitCode != 127 || got.Problem == "" {
		t.Errorf("a missing command: %+v", got)
	}
	for _, argv := range [][]string{nil, {"echo", "\xff"}} {
		_, err := conn.Exec(t.Context(), client.Command{Argv: argv})
		_ = testenv.Refused(t, err, protocol.CodeInvalid)
	}
	_, err := conn.Exec(t.Context(), client.Command{Argv: []string{"echo", strings.Repeat("x", protocol.MaxControlMessage)}})
	_ = testenv.Refused(t, err, protocol.CodeTooLarge)

	broken := errors.New("broken input")
	if _, err := conn.Exec(t.Context(), client.Command{Argv: []string{"cat"}, Stdin: iotest.ErrReader(broken)}); !errors.Is(err, broken) {
		t.Errorf("failing input: %v", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	pid := &cancelOnWrite{cancel: cancel}
	_, err = conn.Exec(ctx, client.Command{Argv: []string{"sh", "-c", "printf $$; exec sleep 600"}, Stdout: pid})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled command: %v", err)
	}
	testenv.Eventually(t, "the cancelled command to end", func() bool {
		_, err := os.Stat(filepath.Join("/proc", pid.String()))
		return err != nil
	})
}

type cancelOnWrite struct {
	strings.Builder
	cancel func()
}

func (w *cancelOnWrite) Write(p []byte) (int, error) {
	w.cancel()
	return w.Builder.Write(p)
}

func readUntil(t *testing.T, terminal *client.Terminal, text string) string {
	t.Helper()
	var seen []byte
	for one := make([]byte, 1); !bytes.HasSuffix(seen, []byte(text)); seen = append(seen, one...) {
		testenv.Must(io.ReadFull(terminal, one))(t)
	}
	return string(seen)
}

func TestATerminalResumesWhereItsViewerLeftOff(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	first := f.connect(alice)
	opened := testenv.Must(first.OpenTerminal(t.Context(), protocol.OpenTerminal{Cols: 80, Rows: 24}))(t)
	view := testenv.Must(first.Attach(t.Context(), protocol.Attach{Terminal: opened.ID}))(t)
	if view.Offset() != nil {
		t.Error("there is an offset before the restore has been read")
	}
	testenv.Must(io.WriteString(view, "echo $((6*7))-and-$((7*8))\r"))(t)
	readUntil(t, view, "42")
	testenv.Check(t, first.Close())

	second := f.connect(alice)
	_ = testenv.Refused(t, second.RenameTerminal(t.Context(), "missing", "x"), protocol.CodeNotFound)
	for i := range 50 {
		name := fmt.Sprintf("<b>%d</b>", i)
		testenv.Check(t, second.RenameTerminal(t.Context(), opened.ID, name))
		if got := testenv.Must(second.Terminals(t.Context()))(t)[0].Name; got != name {
			t.Fatalf("the list has %q after the rename to %q", got, name)
		}
	}
	resumed := testenv.Must(second.Attach(t.Context(), protocol.Attach{Terminal: opened.ID, Offset: view.Offset()}))(t)
	if got := readUntil(t, resumed, "56"); got != "-and-56" || resumed.Attached().Reset {
		t.Errorf("got %q, %+v", got, resumed.Attached())
	}
	testenv.Check(t, resumed.Resize(100, 30))
	testenv.Must(io.WriteString(resumed, "stty size; exit 9\r"))(t)
	rest := testenv.Must(io.ReadAll(resumed))(t)
	if cols, rows := resumed.Size(); !bytes.Contains(rest, []byte("30 100")) || cols != 100 || rows != 30 || resumed.ExitCode() != 9 {
		t.Errorf("got %q at %dx%d, status %d", rest, cols, rows, resumed.ExitCode())
	}
}

func TestTheClientRenewsItsToken(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	// The API token has 2 seconds left, and so has each token made with it.
	// The server's timer runs on the real clock.
	f.Advance(1000*time.Hour - 2*time.Second)
	conn := f.connect(alice)
	for renewals := 0; renewals < 3; renewals++ {
		_, changed := conn.Session()
		select {
		case <-changed:
		case <-conn.Done():
			t.Fatal(conn.Err())
		}
	}
}

func TestASessionTokenReachesOnlyItsSession(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	holder := testenv.Must(client.New(f.url, f.token(alice, map[string]any{"sessionId": "chosen/by ../caller"})))(t)
	conn := testenv.Must(holder.Connect(t.Context(), ""))(t)
	defer conn.Close()
	made, _ := conn.Session()
	byAlias := testenv.Must(holder.Session(t.Context(), made.Alias))(t)
	if made.Alias != "chosen/by ../caller" || made.ID == made.Alias || byAlias.ID != made.ID {
		t.Errorf("got %+v", made)
	}
	_, err := holder.Connect(t.Context(), alice.session.ID)
	_ = testenv.Refused(t, err, protocol.CodeNotFound)

	testenv.Check(t, alice.RemoveSession(t.Context(), made.ID))
	<-conn.Done()
	if closed, ok := errors.AsType[*client.CloseError](conn.Err()); !ok || closed.Reason != protocol.CloseAccessDenied {
		t.Errorf("got %v", conn.Err())
	}
	_, err = holder.Me(t.Context())
	_ = testenv.Refused(t, err, protocol.CodeForbidden)
}
