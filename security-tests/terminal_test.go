package securitytests

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// skipTo discards output through the line that ends in text.
func skipTo(t *testing.T, output *bufio.Reader, text string) {
	t.Helper()
	for !strings.HasSuffix(strings.TrimSpace(must(output.ReadString('\n'))(t)), text) {
	}
}

// Terminals behave the same on both kinds of link.
func TestTerminalContract(t *testing.T) {
	t.Parallel()
	onEachLink(t, func(t *testing.T, link string) {
		c := up(t, link)
		// raw types a line into a new terminal that only the test reads.
		raw := func(t *testing.T, line string) (string, *client.Terminal) {
			in := c.connect()
			context.AfterFunc(testCtx(t), func() { _ = in.Close() })
			opened := must(in.OpenTerminal(testCtx(t), protocol.OpenTerminal{Cols: 120, Rows: 40}))(t)
			terminal := must(in.Attach(testCtx(t), protocol.Attach{Terminal: opened.ID}))(t)
			must(io.WriteString(terminal, line+"\r"))(t)
			return opened.ID, terminal
		}

		t.Run("a flood keeps memory flat, stalls behind no viewer and heeds Ctrl-C", func(t *testing.T) {
			id, terminal := raw(t, "yes "+strings.Repeat("y", 100))
			must(c.connect().Attach(testCtx(t), protocol.Attach{Terminal: id}))(t) // Never read.
			checkMemory := c.limitMemoryGrowth(24)
			// In either form, keeping the output would break both limits.
			must(io.CopyN(io.Discard, terminal, int64(shortOrLong(36, 100))<<20))(t)
			checkMemory()
			if guest := c.connect().guestPeakMiB(); guest > 32 {
				t.Errorf("the guest peaked at %d MiB", guest)
			}
			at := *terminal.Offset()
			must(io.WriteString(terminal, "\x03"))(t)
			must(bufio.NewReader(terminal).ReadString('$'))(t)
			if late := *terminal.Offset() - at; late > 8*protocol.OutputWindow {
				t.Errorf("%d bytes came between Ctrl-C and the prompt", late)
			}
		})

		t.Run("a lone viewer gets every byte", func(t *testing.T) {
			_, terminal := raw(t, "echo start-$((6*7)); seq 500000")
			output := bufio.NewReader(terminal)
			skipTo(t, output, "start-42")
			for i := 1; i <= 500000; i++ {
				if got := must(output.ReadString('\n'))(t); got != strconv.Itoa(i)+"\r\n" {
					t.Fatalf("line %d is %q", i, got)
				}
			}
		})

		t.Run("a program with no viewer never blocks", func(t *testing.T) {
			_, terminal := raw(t, fmt.Sprintf("seq %d; touch /tmp/unwatched", shortOrLong(500_000, 3_000_000)))
			check(t, terminal.Close())
			in := c.connect()
			eventually(t, "the program to end", func() bool { return in.run("test", "-e", "/tmp/unwatched").status == 0 })
		})

		t.Run("a 5 MB paste arrives whole and in order", func(t *testing.T) {
			var paste bytes.Buffer
			for i := 0; paste.Len() < 5<<20; i++ {
				fmt.Fprintf(&paste, "%d né 界 😀\n", i)
			}
			_, terminal := raw(t, fmt.Sprintf("stty raw -echo; echo ready-$((6*7)); head -c %d | tee /dev/stderr | sha256sum", paste.Len()))
			output := bufio.NewReader(terminal)
			skipTo(t, output, "ready-42")
			go func() { _, _ = terminal.Write(paste.Bytes()) }()
			echoed := make([]byte, paste.Len())
			must(io.ReadFull(output, echoed))(t)
			if !bytes.Equal(echoed, paste.Bytes()) {
				t.Error("it came back changed")
			}
			wantText(t, "the digest", must(output.ReadString('\n'))(t), fmt.Sprintf("%x", sha256.Sum256(paste.Bytes())))
		})

		t.Run("queries are answered once, and the clipboard is never read", func(t *testing.T) {
			sh := c.connect().shell()
			sh.typeLine(`stty raw -echo; printf '\e[5n\e]52;c;?\a\e]52;c;aGk=\a'; echo asked-$((6*7)); ` +
				`IFS= read -rd Z typed; printf 'typed=%q.' "$typed"`)
			sh.expect("asked-42")
			again := c.connect().attach(sh.id)
			again.expect("asked-42")
			must(io.WriteString(again.Terminal, "Z"))(t)
			sh.expect(`typed=$'\E[0n'.`)
			seen := sh.output.String()
			if strings.Contains(seen, "\x1b]52;c;?") || strings.Contains(seen, "\x1b[5n") || !strings.Contains(seen, "\x1b]52;c;aGk=") {
				t.Errorf("the viewer saw %q", seen)
			}
		})
	})
}
