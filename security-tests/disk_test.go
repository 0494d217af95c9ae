package securitytests

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// neighbour is a second user's session, with a terminal open.
type neighbour struct {
	*carrel
	sh shell
}

// withNeighbour runs the production processes on a disk of their own, of 400 MiB.
func withNeighbour(t *testing.T, settings ...string) (*carrel, neighbour) {
	c := install(t, settings...)
	check(t, os.Mkdir(c.dataDir, 0o711))
	asRoot(t, "mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=400m,mode=711,uid=%d", os.Getuid()), "tmpfs", c.dataDir)
	t.Cleanup(func() { asRoot(t, "umount", "--lazy", c.dataDir) })
	c.startProxy()
	c.startServe()
	other := *c
	for user, as := range map[string]*carrel{"alice": c, "bob": &other} {
		as.api = must(client.New(c.ready.URL, c.mustCLI("token", "api", "--user", user)))(t)
		project := must(as.api.AddProject(testCtx(t), protocol.NewProject{Name: "app"}))(t)
		session := must(as.api.NewSession(testCtx(t), protocol.NewSession{Project: project.ID}))(t)
		as.project, as.ready.Session, as.ready.Container = project.Path, session.ID, session.Container
	}
	return c, neighbour{&other, other.connect().shell()}
}

// wantResponsive checks that the neighbour can type, save a file and run a command.
func (n neighbour) wantResponsive() {
	n.t.Helper()
	word := fmt.Sprint("word", len(n.sh.output.String()))
	must(n.api.Files(n.ready.Session).Write(testCtx(n.t), word, protocol.ExpectAbsent, strings.NewReader(word+"-saved")))(n.t)
	n.sh.typeLine("cat " + word)
	n.sh.expect(word + "-saved")
	if got := n.connect().sh("echo $((6*7))"); got != "42" || n.session().Container != n.ready.Container {
		n.t.Errorf("the neighbour got %q, in %+v", got, n.session())
	}
}

func (c *carrel) awaitState(state protocol.State) {
	c.t.Helper()
	eventually(c.t, "the session to be "+string(state), func() bool { return c.session().State == state })
}

// awaitPause waits until the session says why it is paused, and checks with the engine that it is.
func (c *carrel) awaitPause(words string) {
	c.t.Helper()
	eventually(c.t, "a pause over "+words, func() bool {
		session := c.session()
		return session.State == protocol.StatePaused && session.Notice.Kind == protocol.NoticeDisk &&
			strings.Contains(session.Notice.Message, words)
	})
	if !must(c.engine.ContainerInspect(testCtx(c.t), c.session().Container))(c.t).State.Paused {
		c.t.Fatal("the container runs on")
	}
}

// slowWriter is a script that writes to standard output, at about 40 MiB a second.
func slowWriter(mib int) string {
	return fmt.Sprintf("for i in $(seq %d); do head -c 2M /dev/zero; sleep 0.05; done", mib/2)
}

func TestADiskFillerIsPausedAndItsUserDeletesAndGoesOn(t *testing.T) {
	t.Parallel()
	onEachLink(t, func(t *testing.T, link string) {
		c, bob := withNeighbour(t, link, "CARREL_DISK_ALLOWANCE=40MiB")
		sh := c.connect().shell()
		// Neither half is over the allowance by itself, and the first is in a folder that its owner cannot read.
		sh.typeLine("mkdir -p ~/cache/shut; head -c 30M /dev/zero >~/cache/shut/big; chmod 0 ~/cache/shut; chmod 555 ~/cache; " +
			"(" + slowWriter(30) + ") >log; echo done$((6*7))")
		c.awaitPause("allowed 40 MiB")
		bob.wantResponsive()
		if got := c.cli("exec", "--user", "alice", "--", "true"); got.status != 125 || !strings.Contains(got.stderr, "carrel disk") {
			t.Errorf("exec: %+v", got)
		}
		_, err := c.api.StartSession(testCtx(t), c.ready.Session, protocol.StartSession{})
		wantRefusal(t, err, protocol.CodeDiskFull, "disk.allowance")
		_, err = c.api.NewSession(testCtx(t), protocol.NewSession{Project: "app"})
		wantRefusal(t, err, protocol.CodeDiskFull, "disk.allowance")

		c.server.stop(t, syscall.SIGKILL)
		c.startServe()
		c.awaitPause("allowed 40 MiB")
		wantText(t, "the list", c.mustCLI("disk", "ls", "--user", "alice", "/home/carrel"), "30 MiB", "/home/carrel/cache/", "of 40 MiB")
		var use protocol.DiskUse
		check(t, json.Unmarshal([]byte(c.mustCLI("disk", "rm", "--user", "alice", "/home/carrel/cache", "--json")), &use))
		if use.Breach != "" || use.Used > 31<<20 || c.session().State != protocol.StatePaused {
			t.Errorf("got %+v, in %+v", use, c.session())
		}
		c.mustCLI("session", "start", "--user", "alice")
		c.connect().attach(sh.id).expect("done42")
		if !c.hasReceipt("disk.pause", "event") || !c.hasReceipt("disk.delete", "allow") || !c.hasReceipt("disk.resume", "event") {
			t.Error("receipts are missing")
		}
	})
}

func TestSpaceCannotBeTakenAtOnceOrHiddenInDeletedFiles(t *testing.T) {
	t.Parallel()
	c, _ := withNeighbour(t, "CARREL_DISK_ALLOWANCE=16MiB")
	in := c.connect()
	if got := in.run("fallocate", "--length", "100M", "big"); !strings.Contains(got.stderr, "not supported") {
		t.Errorf("fallocate: %+v", got)
	}
	in.sh(`python3 -c 'import os; os.posix_fallocate(os.open("small", os.O_RDWR | os.O_CREAT), 0, 9000)'; test $(stat -c %s small) = 9000`)
	in.shell().typeLine("exec 3>gone; rm gone; (" + slowWriter(40) + ") >&3")
	c.awaitPause("deleted files open")
	must(c.api.RestartSession(testCtx(t), c.ready.Session, protocol.StartSession{}))(t)
	c.connect().sh("test -f small")
}

func TestTheReservePausesWhoeverFillsTheDisk(t *testing.T) {
	t.Parallel()
	c, bob := withNeighbour(t, "CARREL_DISK_ALLOWANCE=off", "CARREL_DISK_RESERVE=340MiB")
	sh := c.connect().shell()
	sh.typeLine("(" + slowWriter(160) + ") >big")
	c.awaitPause("disk.reserve")
	bob.wantResponsive()
	wantText(t, "readiness", c.cli("health", "--ready").stderr, "not ready: disk")
	wantText(t, "the alerts", c.mustCLI("alerts"), string(protocol.AlertDiskReserve))

	// When less than half of the reserve is free, every sandbox is paused, whether or not it writes.
	hosts := filepath.Join(c.dataDir, "of the host")
	check(t, os.WriteFile(hosts, make([]byte, 170<<20), 0o600))
	bob.awaitPause("disk.reserve")
	must(c.api.StopSession(testCtx(t), c.ready.Session))(t)
	_, err := c.api.StartSession(testCtx(t), c.ready.Session, protocol.StartSession{})
	wantRefusal(t, err, protocol.CodeDiskFull, "disk.reserve")
	must(c.api.FreeDisk(testCtx(t), c.ready.Session, "/workspace/big"))(t)
	bob.awaitState(protocol.StateRunning)
	check(t, os.Remove(hosts))
	must(c.api.StartSession(testCtx(t), c.ready.Session, protocol.StartSession{}))(t)
}
