//go:build full

package securitytests

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
)

// The browser's drafts are the one stored format that this leaves out.
func TestAllThatTheReleaseStoredOpensWhole(t *testing.T) {
	t.Parallel()
	c := install(t, "CARREL_CHECKPOINTS_INTERVAL=off")
	current, backup, config := c.binary, filepath.Join(c.home, "backup.tar.gz"), filepath.Join(c.home, "carrel.yaml")
	check(t, os.WriteFile(config, []byte("version: 1\ncheckpoints: {quota: 77MiB}\n"), 0o644))
	c.binary, c.env = releasedBuild(t), append(c.env, "CARREL_CONFIG="+config)
	sh := c.serve().markedShell()
	alice := func(c *carrel, args ...string) string { return c.mustCLI(append(args, "--user", "alice")...) }
	g := c.withProbe(allowAll)
	g.in.sh(`git init -q; echo one >a; git add a; git -c user.name=a -c user.email=a@example.com commit -qm first; echo home >~/b
		echo '{"hook_event_name":"UserPromptSubmit","prompt":"A turn"}' | carrel hook; echo two >a`)
	turn := must(c.api.Checkpoints(c.ready.Session).List(testCtx(t), "", 1))(t).Checkpoints[0].ID
	alice(c, "egress", "allow", "kept.test")
	receipts := c.mustCLI("receipts", "export")
	c.mustCLI("backup", backup)

	whole := func(c *carrel) {
		t.Helper()
		wantText(t, "the rules and secrets", alice(c, "egress", "ls")+alice(c, "secret", "ls"), "kept.test", "PROBE_TOKEN")
		wantText(t, "the files", c.connect().sh("cat a ~/b; git log --format=%s"), "two\nhome\nfirst")
		if c.mustCLI("receipts", "verify"); !strings.HasPrefix(c.mustCLI("receipts", "export"), receipts) {
			t.Error("the receipts have changed")
		}
	}
	c.server.stop(t, syscall.SIGTERM)
	c.proxy.stop(t, syscall.SIGTERM)
	c.binary = current
	c.startProxy()
	c.startServe()
	c.wantShellIntact(sh)
	whole(c)
	// The pack, its key, the policy and the secret's key are all needed for this.
	g.in = c.connect()
	wantText(t, "the tool", g.tool(0, "run", "probe_none", "code=print(6 * 7)").Stdout, "42")
	if quota := must(c.api.Checkpoints(c.ready.Session).List(testCtx(t), "", 1))(t).Quota; quota != 77<<20 {
		t.Errorf("the quota is %d", quota)
	}
	// The sandbox still runs the release's guest.
	g.in.sh("carrel checkpoint new")
	alice(c, "checkpoint", "revert", turn)
	wantText(t, "the file", g.in.sh("cat a; git fsck"), "one")
	c.wantShellIntact(sh)

	elsewhere := install(t)
	elsewhere.mustCLI("restore", backup)
	elsewhere.startProxy()
	elsewhere.startServe()
	elsewhere.ready.Session, elsewhere.api = c.ready.Session, must(client.New(elsewhere.ready.URL, c.ready.APIToken))(t)
	whole(elsewhere)
}
