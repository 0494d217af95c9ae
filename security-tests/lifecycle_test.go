package securitytests

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// markedShell opens a shell with output, a variable and a background job, which a new shell would lack.
func (c *carrel) markedShell() shell {
	sh := c.connect().shell()
	sh.typeLine("MARK=$((6*7)); sleep 600 & echo before-$MARK")
	sh.expect("before-42")
	return sh
}

// wantShellIntact checks that a marked shell still has its screen, its variable and its job.
func (c *carrel) wantShellIntact(before shell) {
	c.t.Helper()
	sh, fresh := c.connect().attach(before.id), rand.Text()
	sh.expect("before-42")
	sh.typeLine("kill -0 $! && echo " + fresh + "-$MARK")
	sh.expect(fresh + "-42")
	if now := c.session(); now.Container != c.ready.Container || now.Notice != nil {
		c.t.Errorf("got %+v", now)
	}
}

func TestShellsSurviveTheServerAndTheProxy(t *testing.T) {
	t.Parallel()
	onEachLink(t, func(t *testing.T, link string) {
		c := serve(t, link)
		sh := c.markedShell()

		c.server.stop(t, syscall.SIGKILL)
		c.startServe()
		c.wantShellIntact(sh)

		c.proxy.stop(t, syscall.SIGKILL)
		c.startProxy()
		eventually(t, "the link", func() bool { return c.cli("exec", "--user", "alice", "true").status == 0 })
		c.wantShellIntact(sh)

		// Shells also survive a clean shutdown, and the two processes may start in either order.
		if statuses := [2]int{c.server.stop(t, syscall.SIGTERM), c.proxy.stop(t, syscall.SIGTERM)}; statuses != [2]int{} {
			t.Errorf("they ended with %v", statuses)
		}
		c.startServe()
		c.startProxy()
		c.wantShellIntact(sh)
		c.mustCLI("receipts", "verify")
	})
}

func TestUpAdoptsAfterACrashAndStopsOnCtrlC(t *testing.T) {
	t.Parallel()
	c := up(t)
	sh, before := c.markedShell(), c.ready
	c.server.stop(t, syscall.SIGKILL)
	c.startUp()
	if c.ready.Session != before.Session || c.ready.Container != before.Container {
		t.Fatalf("got %+v after %+v", c.ready, before)
	}
	c.wantShellIntact(sh)
	c.mustCLI("session", "new", c.project)
	if status := c.server.stop(t, syscall.SIGINT); status != 0 || len(c.containers()) != 0 {
		t.Fatalf("it ended with %d and left %v", status, c.containers())
	}
	c.startUp()
	wantText(t, "the history of the shell that was stopped", c.connect().sh("cat ~/.bash_history"), "MARK=")
}

func TestOrphansAreRemovedAndOtherInstallationsLeftAlone(t *testing.T) {
	t.Parallel()
	neighbour, c := up(t), up(t)
	orphan := c.mustCLI("session", "new", c.project)
	c.server.stop(t, syscall.SIGKILL)
	db := must(sql.Open("sqlite", filepath.Join(c.dataDir, "state", "carrel.db")))(t)
	_, err := db.Exec("DELETE FROM sandboxes WHERE session = ?1; DELETE FROM sessions WHERE id = ?1", orphan)
	check(t, errors.Join(err, db.Close()))
	c.startUp()
	if got := c.containers(); !slices.Equal(got, []string{c.ready.Container}) {
		t.Errorf("got %v", got)
	}
	if got := neighbour.containers(); !slices.Equal(got, []string{neighbour.ready.Container}) {
		t.Errorf("the neighbour has %v", got)
	}
}

func TestASessionWhoseGuestDiesRestartsAndSaysWhy(t *testing.T) {
	t.Parallel()
	onEachLink(t, func(t *testing.T, link string) {
		c := up(t, link)
		check(t, c.engine.ContainerKill(testCtx(t), c.ready.Container, "KILL"))
		wantText(t, "the notice", c.awaitNotice(protocol.NoticeRestarted).Message, "killed", "137")
		c.connect().sh("true")
		if got := c.containers(); len(got) != 1 || got[0] == c.ready.Container || !c.hasReceipt("container.die", "event") {
			t.Errorf("the containers are %v, or the receipt is missing", got)
		}
	})
}

func TestOutputOrCPUKeepsASessionFromIdling(t *testing.T) {
	t.Parallel()
	c := up(t, "CARREL_SESSIONS_IDLE_TIMEOUT=6s", "CARREL_SESSIONS_IDLE_WARNING=2s", "CARREL_SANDBOX_CPUS=0.3")
	c.connect().shell().typeLine("while :; do :; done")
	// This loop uses only builtins, so it takes almost no processor time.
	talking := c.mustCLI("session", "new", c.project)
	c.connectTo(talking).shell().typeLine("while :; do echo tick; read -rt 1; done")

	// Two idle sessions time out, one after the other, while the busy ones keep running.
	for range 2 {
		c.ready.Session = c.mustCLI("session", "new", c.project)
		in := c.connect()
		for {
			session, changed := in.Session()
			if session.Notice != nil && session.Notice.Kind == protocol.NoticeIdle {
				break
			}
			if session.State != protocol.StateRunning {
				t.Fatalf("it stopped with no warning: %+v", session)
			}
			select {
			case <-changed:
			case <-testCtx(t).Done():
				t.Fatal("no warning came")
			}
		}
		wantText(t, "the notice", c.awaitNotice(protocol.NoticeStopped).Message, "idle for 6 seconds")
	}
	for _, session := range must(c.api.Sessions(testCtx(t)))(t)[:2] {
		if session.State != protocol.StateRunning {
			t.Errorf("a busy session stopped: %+v", session)
		}
	}
}

func TestASessionWithNoViewerStopsHoweverBusy(t *testing.T) {
	t.Parallel()
	c := up(t, "CARREL_SESSIONS_UNATTENDED_TIMEOUT=8s", "CARREL_SANDBOX_CPUS=0.3")
	in := c.connect()
	in.shell().typeLine("yes")
	check(t, in.Close())
	wantText(t, "the notice", c.awaitNotice(protocol.NoticeStopped).Message, "no viewer")
	eventually(t, "the container to go", func() bool { return len(c.containers()) == 0 })
}
