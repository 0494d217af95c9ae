//go:build linux

package guest_test

import (
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/guest"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestClosingIfIdleNamesWhatRunsAndLeavesItRunning(t *testing.T) {
	// The script's name is its process's, and is set before it prints.
	const script = "#!/bin/sh\necho started; [ \"$1\" ] && kill -STOP $$; exec 3<>pipe; read -r line <&3\n"
	for name, command := range map[string]string{
		"foreground": "./job", "background": "./job &", "stopped": "./job stop", "in place of the shell": "exec ./job",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, guest.Options{})
			s.write("job", []byte(script))
			busy, idle := s.terminal(), s.terminal()
			c, _ := s.attach(protocol.Attach{Terminal: busy})
			c.send([]byte("mkfifo pipe; chmod +x job; " + command + "\n"))
			c.expect("started")
			for range 2 {
				got := ask[protocol.Error](s, protocol.CloseTerminal{Terminal: busy, IfIdle: true})
				if got.Code != protocol.CodeConflict || !strings.Contains(got.Message, `running "job".`) {
					t.Errorf("got %+v", got)
				}
			}
			ask[link.Done](s, protocol.CloseTerminal{Terminal: idle, IfIdle: true})
			ask[link.Done](s, protocol.CloseTerminal{Terminal: busy})
		})
	}
}
