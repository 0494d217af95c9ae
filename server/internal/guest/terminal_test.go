//go:build linux

package guest_test

import (
	"bytes"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/guest"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// flood prints without end. Long lines keep it quick under the race detector.
const flood = `yes "$(printf '%070d\r')"`

func TestTerminalsAreNamedListedAndBounded(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	watch := s.open(link.Watch{})
	listed := func(want ...string) {
		t.Helper()
		for {
			status, _ := next[link.Status](watch)
			if slices.EqualFunc(status.Terminals, want, func(t protocol.Terminal, name string) bool { return t.Name == name }) {
				return
			}
		}
	}
	listed()
	first, second := s.terminal(), s.terminal()
	if !regexp.MustCompile(`^[a-z0-9]{16}$`).MatchString(first) || first == second {
		t.Errorf("the ids are %q and %q", first, second)
	}
	listed("Terminal 1", "Terminal 2")
	ask[link.Done](s, protocol.CloseTerminal{Terminal: first})
	s.terminal()
	listed("Terminal 2", "Terminal 1")
	ask[link.Done](s, protocol.RenameTerminal{Terminal: second, Name: "build"})
	listed("build", "Terminal 1")
	for range protocol.MaxTerminals - 2 {
		s.terminal()
	}
	if got := ask[protocol.TerminalOpened](s, protocol.OpenTerminal{Cols: 80, Rows: 24, IfNone: true}); got.Terminal.ID != second {
		t.Errorf("IfNone gave %+v", got)
	}
	for request, want := range map[protocol.Message]protocol.Code{
		protocol.OpenTerminal{Cols: 80, Rows: 24}:           protocol.CodeLimit,
		protocol.OpenTerminal{Cols: 1, Rows: 24}:            protocol.CodeInvalid,
		protocol.CloseTerminal{Terminal: first}:             protocol.CodeNotFound,
		protocol.RenameTerminal{Terminal: first, Name: "x"}: protocol.CodeNotFound,
		protocol.Ping{}: protocol.CodeRestartNeeded,
	} {
		if got := ask[protocol.Error](s, request); got.Code != want {
			t.Errorf("%+v gave %+v", request, got)
		}
	}
	if end := s.open(protocol.Attach{Terminal: first}).end(); end.Reason != protocol.ClosedError ||
		end.Error.Code != protocol.CodeNotFound {
		t.Errorf("attaching to a closed terminal gave %+v", end)
	}
}

func TestShellHasItsEnvironmentAndAUTF8Terminal(t *testing.T) {
	s := newSandbox(t, guest.Options{User: "ada", Env: []string{"TERM=dumb", "LANG=C", "OWN=kept"}})
	c, _ := s.attach(protocol.Attach{Terminal: s.terminal()})
	c.send([]byte("echo $TERM $COLORTERM $LANG $OWN $USER $SHELL $HOME $PWD; stty size </dev/tty; stty -a\n"))
	c.expect("xterm-256color truecolor C kept ada /bin/sh " + s.dir + " " + s.dir + "\r\n24 80\r\n")
	c.expect(" iutf8")
}

func TestLargePasteArrivesWholeAndInOrder(t *testing.T) {
	paste := text(5 << 20)
	for name, send := range map[string]func(*channel){
		"within the window": func(c *channel) { c.send(paste) },
		"beyond it, then closing": func(c *channel) {
			c.must(c.stream.SendData(protocol.StreamData, paste))
			c.must(c.stream.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, guest.Options{})
			send(s.start("cat >pasted"))
			if !bytes.Equal(s.await("pasted", len(paste)), paste) {
				t.Error("the paste changed")
			}
		})
	}
}

func TestUTF8SplitAtEveryByteIsUnharmed(t *testing.T) {
	const sample = "é世界🙂e\u0301."
	s := newSandbox(t, guest.Options{})
	c := s.start("tee echoed")
	for i := range len(sample) {
		c.send([]byte{sample[i]})
		s.await("echoed", i+1)
	}
	c.expect(".")
	if string(c.out) != sample {
		t.Errorf("got %q", c.out)
	}
}

func TestLoneViewerGetsEveryByteAndThenTheExit(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	want := text(3 << 20)
	s.write("text", want)
	c := s.start("cat text; exit 7")
	// The slowest reading that the window allows: a round trip to the guest
	// for each acknowledgement, and only once the window is full.
	for c.mute = true; c.closed == nil; c.step() {
		if c.received()-c.acked == protocol.OutputWindow {
			s.run(protocol.Exec{Argv: []string{"true"}})
			c.ack()
		}
	}
	if end := c.end(); !bytes.Equal(c.out, want) || end.Reason != protocol.ClosedExit || end.ExitCode != 7 {
		t.Errorf("got %d of %d bytes, and %+v", len(c.out), len(want), end)
	}
	if status := ask[link.Status](s, link.Watch{}); len(status.Terminals) > 0 || status.Output < int64(len(want)) {
		t.Errorf("the status is %+v", status)
	}
}

func TestCtrlCIsNotBuriedUnderAFlood(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	c := s.start("stty isig; trap 'printf STOPPED; exit' INT; " + flood)
	c.until(func() bool { return len(c.out) > 2*protocol.OutputWindow })
	c.mute = true
	c.until(func() bool { return c.received()-c.acked == protocol.OutputWindow })
	before := len(c.out)
	c.send([]byte{3})
	c.mute = false
	c.ack()
	c.expect("STOPPED")
	if after := len(c.out) - before; after > 2*protocol.OutputWindow || len(c.messages) > 1 {
		t.Errorf("%d more bytes came first, and %d restores", after, len(c.messages)-1)
	}
}

func TestProgramWithNoViewerNeverBlocks(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	s.write("text", text(3<<20))
	id, offset := s.raw("cat text; printf FINISHED; echo >finished; cat")
	s.must(s.link.Close())
	s.write("go", nil)
	s.await("finished", 1)
	s.connect()
	c, attached := s.attach(protocol.Attach{Terminal: id, Offset: &offset})
	c.expect("FINISHED")
	if !attached.Reset {
		t.Errorf("an offset that left the ring gave %+v", attached)
	}
}

func TestStalledViewerStallsNoOneAndIsRestored(t *testing.T) {
	for name, company := range map[string]bool{"alone": false, "beside another": true} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t, guest.Options{})
			want := append(text(3<<20), "FINISHED"...)
			s.write("text", want)
			id, offset := s.raw("cat text; echo >finished; cat")
			stalled := s.view(id, offset)
			if company {
				other := s.view(id, offset)
				s.write("go", nil)
				if other.expect("FINISHED"); !bytes.Equal(other.out, want) {
					t.Error("the other viewer lost output")
				}
			}
			s.write("go", nil)
			s.await("finished", 1)

			attached, at := next[protocol.Attached](stalled)
			if !attached.Reset || at > protocol.OutputWindow || !bytes.HasPrefix(want, stalled.out[:at]) {
				t.Errorf("got %+v after %d bytes", attached, at)
			}
			stalled.expect("FINISHED")
			stalled.send([]byte("live again"))
			stalled.expect("live again")
		})
	}
}

func TestShortGapResumesByOffset(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	id, offset := s.raw("printf 'one two'; cat")
	s.write("go", nil)
	s.view(id, offset).expect("one two")
	s.connect()

	gap, future := offset+4, offset+8
	c, attached := s.attach(protocol.Attach{Terminal: id, Offset: &gap})
	if want := (protocol.Attached{Cols: 80, Rows: 24, Backlog: 3, Offset: offset + 7}); attached != want || string(c.out) != "two" {
		t.Errorf("got %+v and %q", attached, c.out)
	}
	for _, at := range []*int64{nil, &future} {
		if c, attached := s.attach(protocol.Attach{Terminal: id, Offset: at}); !attached.Reset ||
			!bytes.Contains(c.out, []byte("one two")) {
			t.Errorf("got %+v and %q", attached, c.out)
		}
	}
}

func TestResizeReachesEveryViewerInOrder(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	before := text(protocol.OutputWindow + 6000)
	s.write("text", before)
	id, offset := s.raw("cat text; read go; stty size; cat")
	quick, slow := s.view(id, offset), s.view(id, offset)
	s.write("go", nil)
	quick.until(func() bool { return len(quick.out) == len(before) })
	for _, size := range []protocol.Resize{{Cols: 80, Rows: 24}, {Cols: 0, Rows: 9}, {Cols: 100, Rows: 30}} {
		s.must(quick.stream.Send(size))
	}
	quick.send([]byte("\n"))
	for _, c := range []*channel{quick, slow} {
		if resized, at := next[protocol.Resized](c); resized.Cols != 100 || resized.Rows != 30 || at != len(before) {
			t.Errorf("got %+v at %d", resized, at)
		}
		c.expect("30 100")
	}
	if _, attached := s.attach(protocol.Attach{Terminal: id, Offset: &offset}); !attached.Reset || attached.Cols != 100 {
		t.Errorf("resuming across a resize gave %+v", attached)
	}
}

func TestQueriesAreAnsweredOnceWhoeverAttaches(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	id, offset := s.raw(`printf '\033[5nASKED'; cat >typed`)
	s.write("go", nil)
	s.await("typed", len("\x1b[0n"))
	s.attach(protocol.Attach{Terminal: id})
	c := s.view(id, offset)
	c.expect("ASKED")
	c.send([]byte("!"))
	if typed := s.await("typed", 5); string(typed) != "\x1b[0n!" || string(c.out) != "ASKED" {
		t.Errorf("the program read %q, and the viewer %q", typed, c.out)
	}
}

func TestOutputFlowsWhileAProgramReadsNothing(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	s.write("text", append(bytes.Repeat([]byte("ask\x1b[5n"), 300_000), "FINISHED"...))
	c := s.view(s.raw("cat text; sleep 600"))
	c.send(text(protocol.InputWindow))
	s.write("go", nil)
	c.expect("FINISHED")
	if len(c.out) != 3*300_000+len("FINISHED") {
		t.Errorf("got %d bytes", len(c.out))
	}
}

func TestInputIsTakenExactlyOnceAcrossReconnects(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	want := text(2 << 20)
	id, _ := s.raw("cat >typed")
	s.write("go", nil)
	request := protocol.Attach{Terminal: id, Writer: "aaaaaaaaaaaaaaaa"}
	for round := 0; ; round++ {
		c, attached := s.attach(request)
		rest := want[attached.Input:]
		if len(rest) == 0 {
			break
		}
		// Much of this is in flight when the channel or the link is replaced.
		c.send(rest[:min(len(rest), protocol.InputWindow+protocol.AckEvery)])
		if round%2 == 0 {
			s.connect()
		}
	}
	old, _ := s.attach(request)
	fresh, _ := s.attach(request)
	_ = old.stream.SendData(protocol.StreamData, []byte("late"))
	if end := old.end(); end.Reason != protocol.ClosedByClient {
		t.Errorf("the older channel ended with %+v", end)
	}
	fresh.send([]byte("!"))
	if want = append(want, '!'); !bytes.Equal(s.await("typed", len(want)), want) {
		t.Error("input was lost or repeated")
	}
}

func TestShellEndsThoughAChildHoldsTheTerminal(t *testing.T) {
	s := newSandbox(t, guest.Options{})
	c := s.start("trap '' HUP; cat <&2 >/dev/null & " + flood + " & printf BYE; exit 3")
	if end := c.end(); end.ExitCode != 3 || !bytes.Contains(c.out, []byte("BYE")) {
		t.Errorf("got %+v", end)
	}
}

func TestClosingHangsUpAndThenKills(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) { // Under nohup the shell would inherit that, but not a handler.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	for trap, want := range map[string]int{"-": 129, "''": 137} {
		t.Run(trap, func(t *testing.T) {
			s := newSandbox(t, guest.Options{})
			id, offset := s.raw("trap " + trap + " HUP; printf SET; exec sleep 600")
			c := s.view(id, offset)
			s.write("go", nil)
			c.expect("SET")
			ask[link.Done](s, protocol.CloseTerminal{Terminal: id})
			if end := c.end(); end.Reason != protocol.ClosedExit || end.ExitCode != want {
				t.Errorf("got %+v", end)
			}
		})
	}
}
