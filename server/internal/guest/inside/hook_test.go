//go:build linux

package inside

import (
	"bufio"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/link"
)

func TestAHookGivesTheStateBeforeItWaitsForACheckpoint(t *testing.T) {
	desk := filepath.Join(t.TempDir(), "d")
	listener, err := net.Listen("unix", desk)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, event := range []string{"UserPromptSubmit", "Stop"} {
		status := make(chan int, 1)
		go func() {
			status <- Shell{Desk: desk, In: strings.NewReader(`{"hook_event_name":"` + event + `"}`), Out: io.Discard, Err: io.Discard}.Run([]string{"hook"})
		}()
		for _, want := range []string{link.CallState{}.Type(), link.CallTurn{}.Type()} {
			conn, err := listener.Accept()
			if err != nil {
				t.Fatal(err)
			}
			if call, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(call, want) {
				t.Errorf("%s: got %s, want %s", event, call, want)
			}
			_, _ = link.WriteLine(conn, link.Done{}), conn.Close()
		}
		if got := <-status; got != 0 {
			t.Errorf("%s: its status is %d", event, got)
		}
	}
}
