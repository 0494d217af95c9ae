package api

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/gorilla/websocket"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestNoMessageWorksBeforeAuth(t *testing.T) {
	f := newFixture(t)
	for _, m := range protocol.FromClient {
		s := f.dial()
		s.send(m)
		s.expectClose(1008, protocol.CloseAuthRequired)
	}
	if got := f.Count("connect", audit.Deny); got != int64(len(protocol.FromClient)) {
		t.Errorf("got %d receipts", got)
	}
}

func TestThe1001stMessageIsRefusedWithTheTimeToRetry(t *testing.T) {
	f := newFixture(t)
	alice, bob := f.person("alice"), f.person("bob")
	// The bucket is the session's, whichever connection spends it.
	first, second := f.open(f.token(alice, nil)), f.open(f.token(alice, nil))
	spend := func(s socket, n int) {
		t.Helper()
		for range n {
			s.send(protocol.KeepAlive{})
		}
		s.send(protocol.Ping{})
		expect[protocol.Pong](s)
	}
	refused := func() *protocol.Error {
		t.Helper()
		second.send(protocol.ListTerminals{ID: 7})
		refusal := expect[protocol.Error](second)
		if refusal.Code != protocol.CodeRateLimited || refusal.ID != 7 || !strings.Contains(refusal.Message, "retry in") {
			t.Fatalf("got %+v", refusal)
		}
		return refusal
	}
	spend(first, 600)
	spend(second, 400)
	retry := time.Duration(refused().RetryAfterMS) * time.Millisecond
	if retry < 60*time.Millisecond || retry > 61*time.Millisecond {
		t.Errorf("retry after %v", retry)
	}
	second.send(protocol.Attach{Channel: 3, Terminal: "x"})
	if closed := expect[protocol.ChannelClosed](second); closed.Channel != 3 || closed.Error.Code != protocol.CodeRateLimited {
		t.Errorf("got %+v", closed)
	}
	spend(f.open(f.token(bob, nil)), 1000)

	f.Advance(retry)
	spend(second, 1)
	_ = refused()
	f.Advance(time.Hour)
	spend(second, 1000)
	_ = refused()
	if f.Count("limit", audit.Deny) != 4 {
		t.Error("the refusals left no receipts")
	}
}

func TestTypingResizingAndAckingNeverTripTheLimit(t *testing.T) {
	f := newFixture(t)
	s := f.open(f.token(f.person("alice"), nil))
	// This is over the limit of 1,000 messages, and the test's clock stands still, so that limit never refills.
	const keystrokes = 1100
	s.send(protocol.Exec{Channel: 1, Argv: []string{"sh", "-c", fmt.Sprintf(`test "$(wc -c)" -eq %d`, keystrokes)}})
	for i := range keystrokes {
		testenv.Check(t, s.WriteMessage(websocket.BinaryMessage, protocol.Frame{Channel: 1, Payload: []byte("a")}.Append(nil)))
		s.send(protocol.Ack{Channel: 1})
		if i < 130 {
			s.send(protocol.Resize{Channel: 2, Cols: 80, Rows: 24})
		}
	}
	s.send(protocol.EndInput{Channel: 1})
	if closed := expect[protocol.ChannelClosed](s); closed.Reason != protocol.ClosedExit || closed.ExitCode != 0 {
		t.Errorf("got %+v", closed)
	}
}

func TestBadMessagesAreAnsweredAndTheConnectionLives(t *testing.T) {
	f := newFixture(t)
	s := f.open(f.token(f.person("alice"), nil))
	s.send(protocol.Exec{Channel: 1, Argv: []string{"cat"}})
	for _, bad := range []string{
		`nonsense`, `{"type":"later"}`, `{"type":"ping","x":` + strings.Repeat("[", 100_000),
		`{"type":"ack","channel":1,"bytes":1}`, `{"type":"exec:start","channel":1,"argv":["true"]}`,
	} {
		s.text(bad)
		if refusal := expect[protocol.Error](s); refusal.Code != protocol.CodeInvalid && refusal.Code != protocol.CodeConflict {
			t.Errorf("%.40s: got %+v", bad, refusal)
		}
	}
	for _, bad := range []string{"", "\x01\x00\x01x"} {
		testenv.Check(t, s.WriteMessage(websocket.BinaryMessage, []byte(bad)))
		_ = testenv.Refused(t, expect[protocol.Error](s), protocol.CodeInvalid)
	}
	s.send(protocol.CloseChannel{Channel: 1})
	if closed := expect[protocol.ChannelClosed](s); closed.Reason != protocol.ClosedByClient {
		t.Errorf("got %+v", closed)
	}
	s.text(strings.Repeat(" ", protocol.MaxControlMessage+1))
	s.expectClose(websocket.CloseMessageTooBig, "A message is over the limit")
}

func TestChannelsAreBounded(t *testing.T) {
	f := newFixture(t)
	s := f.open(f.token(f.person("alice"), nil))
	s.send(protocol.OpenTerminal{Cols: 80, Rows: 24})
	terminal := expect[protocol.TerminalOpened](s).Terminal.ID
	for channel := 1; channel <= protocol.MaxChannels+1; channel++ {
		s.send(protocol.Attach{Channel: channel, Terminal: terminal})
	}
	if closed := expect[protocol.ChannelClosed](s); closed.Channel != protocol.MaxChannels+1 || closed.Error.Code != protocol.CodeLimit {
		t.Errorf("got %+v", closed)
	}
}

func TestRenewal(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	renewed, lapsed, swapped := f.open(f.token(alice, nil)), f.open(f.token(alice, nil)), f.open(f.token(alice, nil))
	swapped.send(protocol.Auth{Token: f.token(alice, jwt.MapClaims{"sessionId": "another"})})
	swapped.expectClose(1008, protocol.CloseAccessDenied)

	f.Advance(3 * time.Hour)
	renewed.send(protocol.Auth{Token: f.token(alice, nil)})
	if left := expect[protocol.AuthOK](renewed).ExpiresInMS; left != protocol.TokenLifetime.Milliseconds() {
		t.Errorf("%d ms left", left)
	}
	f.Advance(time.Hour)
	renewed.send(protocol.Ping{})
	expect[protocol.Pong](renewed)
	lapsed.send(protocol.Ping{})
	lapsed.expectClose(1008, protocol.CloseTokenExpired)
}

func TestAPassiveConnectionLeavesASessionStopped(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	testenv.Must(alice.StopSession(t.Context(), alice.session.ID))(t)
	s := f.dial()
	s.send(protocol.Auth{Token: f.token(alice, nil), Passive: true})
	if state := expect[protocol.AuthOK](s).Session.State; state != protocol.StateStopped {
		t.Fatalf("got %s", state)
	}
	s.send(protocol.OpenTerminal{Cols: 80, Rows: 24})
	_ = testenv.Refused(t, expect[protocol.Error](s), protocol.CodeNotRunning)
	f.open(f.token(alice, nil))
	if list := expect[protocol.TerminalList](s); list.Terminals == nil {
		t.Error("an empty list was sent as null")
	}
}

func TestAViewerIsToldWhenTheLinkBreaksAndReturns(t *testing.T) {
	f := newFixture(t)
	s := f.open(f.token(f.person("alice"), nil))
	s.send(protocol.OpenTerminal{Cols: 80, Rows: 24})
	var listed []protocol.Terminal
	for len(listed) == 0 {
		listed = expect[protocol.TerminalList](s).Terminals
	}
	terminal := listed[0]
	s.send(protocol.Attach{Channel: 1, Terminal: terminal.ID})
	expect[protocol.Attached](s)
	f.Runtime.SetDown(true)
	if closed := expect[protocol.ChannelClosed](s); closed.Reason != protocol.ClosedLink {
		t.Fatalf("got %+v", closed)
	}
	f.Runtime.SetDown(false)
	if list := expect[protocol.TerminalList](s); fmt.Sprint(list.Terminals) != fmt.Sprint([]protocol.Terminal{terminal}) {
		t.Fatalf("got %+v", list)
	}
	s.send(protocol.Attach{Channel: 1, Terminal: terminal.ID})
	expect[protocol.Attached](s)
}

type closer struct{ closed bool }

func (c *closer) Close() error {
	c.closed = true
	return nil
}

func TestTheOldestPendingSocketIsEvicted(t *testing.T) {
	var pending pendingSockets
	gone, oldest, next := &closer{}, &closer{}, &closer{}
	pending.add(gone)()
	remove := pending.add(oldest)
	pending.add(next)
	for range maxPendingSockets - 1 {
		pending.add(io.NopCloser(nil))
	}
	remove()
	if gone.closed || !oldest.closed || next.closed || pending.waiting.Len() != maxPendingSockets {
		t.Errorf("closed: %v, %v, %v; %d waiting", gone, oldest, next, pending.waiting.Len())
	}
}

func TestACommandThatTookTheLastMessageCanStillBeEnded(t *testing.T) {
	f := newFixture(t)
	s := f.open(f.token(f.person("alice"), nil))
	for range 997 {
		s.send(protocol.KeepAlive{})
	}
	enders := []protocol.Message{
		protocol.EndInput{Channel: 1}, protocol.Signal{Channel: 2, Signal: "KILL"}, protocol.CloseChannel{Channel: 3},
	}
	for i := range enders {
		s.send(protocol.Exec{Channel: i + 1, Argv: []string{"cat"}})
	}
	for i, ender := range enders {
		s.send(ender)
		if closed := expect[protocol.ChannelClosed](s); closed.Channel != i+1 || closed.Error != nil {
			t.Errorf("%s: got %+v", ender.Type(), closed)
		}
	}
}

func TestBadTokensAreLimitedWithoutShuttingUsersOut(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	for range 999 {
		testenv.Check(t, f.server.limits.anonymous.Take("127.0.0.1", f.Now()))
	}
	s := f.dial()
	s.send(protocol.Auth{Token: "a guess"})
	s.expectClose(1008, protocol.CloseInvalidToken)
	for _, line := range []string{"GET /ws", "GET /"} {
		f.want(http.StatusTooManyRequests, line, "")
	}
	f.want(http.StatusOK, "GET /", "", cookie(f.credential("alice", auth.Login)))
	f.connect(alice)
}
