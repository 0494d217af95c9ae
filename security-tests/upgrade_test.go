package securitytests

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// otherBuild copies carrel, and changes the build id of the guest inside it.
func otherBuild(t *testing.T) string {
	const guestFile = "../server/internal/assets/dist/carrel-guest"
	id := bytes.TrimSpace(must(exec.CommandContext(testCtx(t), "go", "tool", "buildid", guestFile).Output())(t))
	binary := must(os.ReadFile(requiredEnv(t, "CARREL_BIN")))(t)
	if len(id) == 0 || !bytes.Contains(binary, id) {
		t.Fatalf(`CARREL_BIN does not hold %s: run "make build"`, guestFile)
	}
	// A child of this process could inherit a descriptor that is open for
	// writing, and the copy would then not run. So another process writes it.
	copied := filepath.Join(t.TempDir(), "carrel")
	write := exec.CommandContext(testCtx(t), "sh", "-ec", `cat >"$0"; chmod +x "$0"`, copied)
	write.Stdin = bytes.NewReader(bytes.ReplaceAll(binary, id, bytes.Repeat([]byte("x"), len(id))))
	check(t, write.Run())
	return copied
}

// releasedBuild returns the binary of the last release, which is built the first time.
func releasedBuild(t *testing.T) string {
	var log strings.Builder
	build := exec.CommandContext(t.Context(), "../deploy/dev/last-release.sh")
	build.Stderr = &log
	binary, err := build.Output()
	if err != nil {
		t.Fatalf("building the last release: %v: %s", err, &log)
	}
	return strings.TrimSpace(string(binary))
}

func TestAnUpgradeKeepsLiveSandboxes(t *testing.T) {
	t.Parallel()
	t.Run("from another build", func(t *testing.T) { testUpgrade(t, otherBuild(t)) })
	if longForm {
		t.Run("from the release", func(t *testing.T) {
			old := releasedBuild(t)
			onEachLink(t, func(t *testing.T, link string) { testUpgrade(t, old, link) })
		})
	}
}

func testUpgrade(t *testing.T, old string, settings ...string) {
	o := newFakeInternet(t, "site.test")
	o.text("/", "hello")
	c := install(t, o.settings(settings...)...)
	current := c.binary
	c.binary = old
	sh := c.serve().markedShell()
	guest := func(session string) string { return c.connectTo(session).sh("sha256sum /usr/local/bin/carrel") }
	oldGuest := guest(c.ready.Session)
	c.runApp(c.ready.Session, "127.0.0.1,3000")

	c.binary = current
	c.server.stop(t, syscall.SIGTERM)
	c.startServe()
	c.wantShellIntact(sh)
	_, err := c.newSession()
	wantRefusal(t, err, protocol.CodeUnavailable, "run the same version of carrel for both")

	c.proxy.stop(t, syscall.SIGTERM)
	c.startProxy()
	eventually(t, "the link", func() bool { return c.cli("exec", "--user", "alice", "--session", c.ready.Session, "true").status == 0 })
	c.wantShellIntact(sh)
	must(c.api.Files(c.ready.Session).Write(testCtx(t), "saved", protocol.ExpectAbsent, strings.NewReader("saved ")))(t)
	wantText(t, "the old sandbox", c.connect().sh("cat saved; curl -sS https://site.test"), "saved hello")
	c.openPreview(c.api, c.ready.Session, 3000).want(http.StatusOK, "/")
	if guest(c.ready.Session) != oldGuest {
		t.Error("the guest was overwritten in a live sandbox")
	}

	must(c.api.RestartSession(testCtx(t), c.ready.Session, protocol.StartSession{}))(t)
	if guest(c.ready.Session) == oldGuest {
		t.Error("a restart kept the old guest")
	}
	c.awaitOnlyOwnedContainers()
	c.mustCLI("receipts", "verify")
}
