//go:build full

package securitytests

import (
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

func TestAnEngineRestartEndsInRecoveryOrSaysWhy(t *testing.T) {
	t.Parallel()
	onEachLink(t, func(t *testing.T, link string) {
		e := newEngine(t, nil)
		c := serve(t, e.settings(link)...)
		c.connect().sh("echo kept >file")
		e.stop()
		_, err := c.newSession()
		wantRefusal(t, err, protocol.CodeUnavailable, "Docker engine")

		e.start()
		var now protocol.Session
		eventually(t, "the session to settle", func() bool {
			now = c.session()
			return now.Container != c.ready.Container && (now.State == protocol.StateRunning || now.State == protocol.StateStopped)
		})
		// It is stopped if the server saw its sandbox die while the engine still answered.
		if now.Notice == nil || !strings.Contains(now.Notice.Message, "engine") {
			t.Errorf("the session does not say what happened: %+v", now)
		}
		t.Logf("the session is %s: %+v", now.State, now.Notice)
		c.connect().sh("grep -q kept file")
		c.awaitOnlyOwnedContainers()
		c.mustCLI("receipts", "verify")
	})
}

func TestShellsSurviveTheRestartOfAnEngineWithLiveRestore(t *testing.T) {
	t.Parallel()
	e := newEngine(t, map[string]any{"live-restore": true})
	c := serve(t, e.settings()...)
	sh := c.markedShell()
	e.stop()
	c.wantShellIntact(sh)
	e.start()
	c.wantShellIntact(sh)
	must(c.api.RestartSession(testCtx(t), c.ready.Session, protocol.StartSession{}))(t)
	c.connect().sh("true")
	c.awaitOnlyOwnedContainers()
}
