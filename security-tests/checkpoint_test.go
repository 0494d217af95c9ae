package securitytests

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// fingerprintScript lists the kind, mode, target and content of each file that checkpoints cover. A restore
// keeps later commits, so the script lists only the git objects that the checkpoint's own refs reach.
const fingerprintScript = `cd /workspace; find . \( -name node_modules -o -path ./.git/objects -o -path ./.git/refs/carrel \) -prune -o \
	-printf '%y %m %l %p\n' -type f -exec sha256sum {} + | sort; git rev-list --objects --branches --reflog; git fsck --no-dangling`

func TestARestoreUndoesAnyDamageByteForByte(t *testing.T) {
	t.Parallel()
	c := serve(t)
	in, sh := c.connect(), c.markedShell()
	in.sh(`git init -q; git config user.name a; git config user.email a@example.com; printf '.env\nnode_modules\n' >.gitignore
		mkdir -p src empty/too node_modules/a; echo 1 >src/a; echo 1 >run; chmod 750 run; ln -s src/a link; git add -A; git commit -qm 1
		echo 2 >>src/a; echo key >.env; chmod 600 .env; head -c 3M /dev/urandom >untracked; echo 1 >node_modules/a/b; chmod 555 src`)
	want, id := in.sh(fingerprintScript), in.sh("carrel checkpoint new")
	for _, damage := range []string{
		"chmod 755 src; git reset -q --hard; git clean -qfdx -e node_modules; git commit -q --amend -m 2; " +
			"git reflog expire --expire=now --all; git gc -q --prune=now",
		"echo 2 >node_modules/a/b; mkdir new; echo 1 >new/a; chmod 0 new/a new .env src .git .",
	} {
		in.sh(damage)
		c.mustCLI("checkpoint", "restore", id, "--user", "alice")
		if in.sh(fingerprintScript) != want {
			t.Fatalf("after %s, got:\n%s\nwant:\n%s", damage, in.sh(fingerprintScript), want)
		}
	}
	in.sh("grep -q 2 node_modules/a/b; git fsck; chmod 755 src; find /workspace -mindepth 1 -delete")
	c.server.stop(t, syscall.SIGKILL)
	c.startServe()
	wantText(t, "the diff", c.mustCLI("checkpoint", "diff", id, "--user", "alice"), "deleted  .git/\n", "--- a/src/a\n", "-2\n")
	wantText(t, "the restore", c.mustCLI("checkpoint", "restore", id, "--user", "alice"), "Removed: 0", "undoes this")
	in = c.connect()
	if in.sh(fingerprintScript) != want {
		t.Errorf("after deleting everything, got:\n%s", in.sh(fingerprintScript))
	}
	c.wantShellIntact(sh)
	c.awaitOnlyOwnedContainers()

	// Neither a mount nor a command shows the sandbox a checkpoint.
	got := in.run("carrel", "checkpoint", "restore", id)
	if got.status != 1 || strings.Contains(in.sh("cat /proc/mounts /proc/self/mountinfo"), "/state") {
		t.Errorf("got %+v, or the server's state is mounted", got)
	}
}

// rowWriter commits a row each time it reads a line, and then prints how many it has committed.
const rowWriter = `import sqlite3, sys
db = sqlite3.connect("app.db")
db.execute("pragma journal_mode=wal")
db.execute("create table rows (n)")
print(0, "rows", flush=True)
for n, _ in enumerate(sys.stdin, 1):
    with db: db.execute("insert into rows values (?)", (n,))
    print(n, "rows", flush=True)
`

func TestARestoreLosesNoRowOfADatabaseInUse(t *testing.T) {
	t.Parallel()
	c := serve(t)
	in, bystander := c.connect(), c.markedShell()
	check(t, os.WriteFile(filepath.Join(c.project, "writer.py"), []byte(rowWriter), 0o644))
	const count = `python3 -c 'import sqlite3; print(sqlite3.connect("app.db").execute("select count(*) from rows").fetchone()[0])'`
	sh := in.shell()
	sh.typeLine("python3 writer.py; echo $((6*7))-ended")
	sh.expect("0 rows")
	sh.typeLine("a")
	sh.expect("1 rows")
	id := in.sh("carrel checkpoint new")
	sh.typeLine("b")
	sh.expect("2 rows")
	restore := []string{"checkpoint", "restore", id, "--user", "alice"}
	wantText(t, "the dry run", c.mustCLI(append(restore, "--dry-run")...), "Nothing was changed", `"python3 writer.py"`)
	if got := c.cli(restore...); got.status != 1 || !strings.Contains(got.stderr, "--stop-programs") {
		t.Fatalf("got %+v", got)
	}
	sh.typeLine("c")
	sh.expect("3 rows")

	var restored protocol.Restored
	check(t, json.Unmarshal([]byte(c.mustCLI(append(restore, "--stop-programs", "--json")...)), &restored))
	sh.expect("42-ended")
	then := in.sh(count)
	c.mustCLI("checkpoint", "restore", restored.Undo, "--user", "alice")
	if then != "1" || in.sh(count) != "3" {
		t.Errorf("the restore gave %s rows, and its undo %s", then, in.sh(count))
	}
	c.wantShellIntact(bystander)

	// A program on the host is found too, and cannot be ended.
	in.sh("touch host.log; chmod a+w host.log")
	onHost := must(os.OpenFile(filepath.Join(c.project, "host.log"), os.O_WRONLY, 0))(t)
	defer onHost.Close()
	got := c.cli(append(restore, "--stop-programs")...)
	if got.status != 1 || !strings.Contains(got.stderr, `on the host, is writing to "host.log"`) {
		t.Errorf("got %+v", got)
	}
}

// initializeMCP is the first message of an MCP client.
const initializeMCP = `{"jsonrpc":"2.0","id":1,"method":"initialize",` +
	`"params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"a","version":"1"}}}`

func TestAnAgentInTheSandboxKeepsItsToolsThroughARestartAndCanApproveNothing(t *testing.T) {
	t.Parallel()
	onEachLink(t, func(t *testing.T, link string) {
		var posts syncBuffer
		hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&posts, r.Body) }))
		t.Cleanup(hook.Close)
		c := serve(t, link, "CARREL_ALERTS_WEBHOOK="+hook.URL, "CARREL_ALERTS_NOTIFY=waiting,approval", "CARREL_EGRESS_WAIT=0s")
		in := c.connect()
		sh := in.shell()
		sh.typeLine("carrel agent waiting private words; echo $((6*7))-ready; carrel mcp")
		sh.expect("42-ready")
		sh.typeLine(initializeMCP)
		sh.expect(`"serverInfo"`)
		in.sh("curl -s http://asked.test")
		eventually(t, "two posts", func() bool { return strings.Count(posts.String(), `"text"`) == 2 })

		c.server.stop(t, syscall.SIGKILL)
		c.startServe()
		c.awaitState(protocol.StateRunning)
		sh = c.connect().attach(sh.id)
		asked := must(c.api.Approvals(testCtx(t)))(t)
		sh.typeLine(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"approve","arguments":{"id":"` + asked[0].ID + `"}}}`)
		sh.expect("unknown tool")
		sh.typeLine(`{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"create_checkpoint"}}`)
		sh.expect(`"cause":"agent"`)
		if agent := c.session().Agent; agent == nil || agent.Message != "private words" || len(must(c.api.Approvals(testCtx(t)))(t)) != 1 {
			t.Errorf("the agent is %+v, or the question is gone", agent)
		}
		wantText(t, "the posts", posts.String(), `"agent_waiting"`, `"approval"`)
		if strings.Count(posts.String(), `"text"`) != 2 || strings.Contains(posts.String(), "private") {
			t.Errorf("the webhook got %s", posts.String())
		}
		if !c.hasReceipt("mcp", "allow") || !c.hasReceipt("mcp", "deny") {
			t.Error("receipts are missing")
		}
	})
}
