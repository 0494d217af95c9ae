//go:build full

package securitytests

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// These tests cover the table of stored formats in the docs. The browser's drafts are in web/src/upgrade.

// stored is an installation that the last release has filled, and what the release gave out or showed.
type stored struct {
	gateway
	internet *fakeInternet
	// shell has a job in the background, and reader runs a program that counts its lines of input.
	shell, reader shell
	preview       browser
	guestDigest   string

	loginCookie, sessionToken, revokedToken string
	mcpToken                                protocol.MCPToken

	receipts, backup string
	approval         protocol.Approval
	checkpoints      []protocol.Checkpoint
}

func TestAllThatTheReleaseStoredOpensWhole(t *testing.T) {
	t.Parallel()
	release := releasedBuild(t)
	onEachLink(t, func(t *testing.T, link string) {
		s := storeWithRelease(t, release, link)
		s.server.stop(t, syscall.SIGTERM)
		s.proxy.stop(t, syscall.SIGTERM)
		s.binary = requiredEnv(t, "CARREL_BIN")
		s.startProxy()
		s.startServe()
		s.in = s.connect()

		s.wantRecords(s.carrel)
		s.wantCredentials()
		s.wantOldSandboxWorks()
		s.wantCheckpoints()
		s.wantTools()
		s.mustCLI("approvals", "deny", s.approval.ID, "--user", "alice")
		s.wantShellIntact(s.shell)

		elsewhere := install(t)
		elsewhere.mustCLI("restore", s.backup)
		elsewhere.startProxy()
		elsewhere.startServe()
		elsewhere.ready.Session, elsewhere.api = s.ready.Session, must(client.New(elsewhere.ready.URL, s.ready.APIToken))(t)
		s.wantRecords(elsewhere)
	})
}

func storeWithRelease(t *testing.T, release, link string) *stored {
	o := newFakeInternet(t, "site.test", "api.test", "forge.test")
	o.text("/", "hello")
	o.Handle("forge.test/", newGitServer(t, "team/app").overHTTP(probeToken))
	c := install(t, o.settings(link, "CARREL_CHECKPOINTS_INTERVAL=off", "CARREL_MCP_LISTEN="+freeAddress(t))...)
	config := filepath.Join(c.home, "carrel.yaml")
	check(t, os.WriteFile(config, []byte("version: 1\ncheckpoints: {quota: 77MiB}\n"), 0o644))
	c.binary, c.env = release, append(c.env, "CARREL_CONFIG="+config)
	s := &stored{internet: o, shell: c.serve().markedShell(), backup: filepath.Join(c.home, "backup.tar.gz")}

	// Pruning moves receipts.json to its second version.
	c.server.stop(t, syscall.SIGTERM)
	prune := exec.CommandContext(testCtx(t), filepath.Join(filepath.Dir(release), "prune-receipts"), filepath.Join(c.dataDir, "state"))
	if output, err := prune.CombinedOutput(); err != nil {
		t.Fatalf("pruning: %v: %s", err, output)
	}
	c.startServe()

	s.gateway = c.withProbe(allowAll)
	c.mustCLI("pack", "install", "git", "--set", "host=forge.test")
	s.storeSecret("GIT_TOKEN", probeToken)
	c.setSecret(madeUpKey, "KEY", "--host", "api.test", "--user", "alice")
	c.mustCLI("egress", "allow", "kept.test", "--user", "alice")
	// The call makes the server copy the policy. The file is spoiled below, so only that copy is good.
	s.tool(0, "run", "probe_say")
	s.in.sh(`git init -q; echo one >a; git add a; git -c user.name=a -c user.email=a@example.com commit -qm first; echo home >~/b
		echo '{"hook_event_name":"UserPromptSubmit","prompt":"A turn"}' | carrel hook; echo two >a; curl -s http://asked.test`)
	s.approval = c.awaitApproval("asked.test:80")
	s.checkpoints = must(c.api.Checkpoints(c.ready.Session).List(testCtx(t), "", 9))(t).Checkpoints

	s.guestDigest = s.in.sh("sha256sum /usr/local/bin/carrel")
	s.reader = s.in.shell()
	s.reader.typeLine(`n=0; echo "line $n"; cat | while read -r _; do echo "line $((++n))"; done`)
	s.reader.expect("line 0")
	s.reader.typeLine("before")
	s.reader.expect("line 1")
	c.runApp(c.ready.Session, "127.0.0.1,3000")
	s.preview = c.openPreview(c.api, c.ready.Session, 3000)

	s.loginCookie = c.logIn()
	s.sessionToken = must(c.api.SessionToken(testCtx(t), c.ready.Session))(t).Token
	s.mcpToken = c.mcpToken(protocol.TierFull)
	revoked := must(c.api.NewAPIToken(testCtx(t), protocol.NewAPIToken{Name: "revoked"}))(t)
	check(t, c.api.RevokeAPIToken(testCtx(t), revoked.ID))
	s.revokedToken = revoked.Token

	s.receipts = c.mustCLI("receipts", "export")
	c.mustCLI("backup", s.backup)
	for file, text := range map[string]string{"receipts.json": `"anchor"`, "keys.json": `"version"`, "last-good-policy.yaml": "careless"} {
		if !strings.Contains(string(must(os.ReadFile(filepath.Join(c.dataDir, "state", file)))(t)), text) {
			t.Fatalf("the release did not store %s in %s", text, file)
		}
	}
	s.setPolicy("rules: [{name: typo, verdict: deny, tools: probe_say}]")
	return s
}

// logIn follows a login link, and returns the cookie as NAME=VALUE.
func (c *carrel) logIn() string {
	link := must(c.api.LoginLink(testCtx(c.t), protocol.NewLoginLink{}))(c.t)
	_, ticket, _ := strings.Cut(link.URL, "#")
	body := strings.NewReader(`{"ticket":"` + ticket + `"}`)
	resp := c.newBrowser(c.ready.URL).send(http.MethodPost, "/api/login", body, "Content-Type: application/json")
	defer resp.Body.Close()
	cookie, _, _ := strings.Cut(resp.Header.Get("Set-Cookie"), ";")
	return cookie
}

// wantRecords checks what both an upgrade and a restore of the backup must keep. The release's backups
// hold no checkpoints and no packs.
func (s *stored) wantRecords(c *carrel) {
	t := s.t
	t.Helper()
	wantText(t, "the rules", c.mustCLI("egress", "ls", "--user", "alice"), "kept.test")
	wantText(t, "the secrets", c.mustCLI("secret", "ls", "--user", "alice"), "PROBE_TOKEN", "GIT_TOKEN", "api.test")
	wantText(t, "the files", c.connect().sh("cat a ~/b; git log --format=%s"), "two\nhome\nfirst")
	c.mustCLI("receipts", "verify")
	if !strings.HasPrefix(c.mustCLI("receipts", "export"), s.receipts) {
		t.Error("the receipts have changed")
	}
}

func (s *stored) wantCredentials() {
	t := s.t
	s.newBrowser(s.ready.URL).want(http.StatusOK, "/api/me", "Cookie: "+s.loginCookie)
	wantAuthResult(t, "the session token", s.dial(authMessage(s.sessionToken)), "auth:ok")
	_, err := must(client.New(s.ready.URL, s.revokedToken))(t).Me(testCtx(t))
	wantRefusal(t, err, protocol.CodeUnauthenticated, "revoked")
}

// wantOldSandboxWorks uses each service that passes through the release's guest.
func (s *stored) wantOldSandboxWorks() {
	t, session := s.t, s.ready.Session
	if s.in.sh("sha256sum /usr/local/bin/carrel") != s.guestDigest {
		t.Fatal("the sandbox does not have the release's guest")
	}
	s.wantShellIntact(s.shell)
	reader := s.in.attach(s.reader.id)
	reader.expect("line 1")
	reader.typeLine("after")
	reader.expect("line 2")
	s.wantResponsive()

	files := s.api.Files(session)
	content, _, err := files.Read(testCtx(t), "a")
	if found := must(files.Search(testCtx(t), protocol.Search{Query: "two"}))(t); string(content) != "two\n" || len(found.Matches) == 0 {
		t.Errorf("reading gave %q, %v, and searching %+v", content, err, found)
	}
	check(t, s.api.GitStage(testCtx(t), session, protocol.GitPaths{Paths: []string{"a"}}))
	if status := must(s.api.GitStatus(testCtx(t), session))(t); status.Staged.Total != 1 || status.Staged.Changes[0].Path != "a" {
		t.Errorf("git's status is %+v", status)
	}
	check(t, s.api.GitUnstage(testCtx(t), session, protocol.GitPaths{Paths: []string{"a"}}))

	// The old cookie reaches the app that has run all along, and so does a new one.
	s.preview.echo("/")
	s.openPreview(s.api, session, 3000).echo("/")

	// The second request needs both keys: the sandbox trusts only the old authority, and the secret is encrypted.
	wantText(t, "egress", s.in.sh("curl -sS https://site.test https://api.test http://other.test"), "hellohello", "Carrel refused")
	wantText(t, "the requests", s.internet.requests.String(), "Bearer "+madeUpKey)

	remote := must(connectAgent(t, overHTTP(s.mcpToken.URL, s.mcpToken.Token)))(t)
	wantText(t, "MCP over HTTP", fmt.Sprint(toolResult[any](remote, "run_command", with{"command": "echo $((6*7))"})), "42")
	local := s.agent(t)
	s.copyShop("node")
	local.mustCall("set_breakpoint", with{"path": "shop.js", "text": "adds"})
	local.callAndWait("debug_launch", with{"program": "shop.js"}).wantStop("breakpoint", "adds", "price=10")
	local.reset()
}

func (s *stored) wantCheckpoints() {
	t := s.t
	timeline := must(s.api.Checkpoints(s.ready.Session).List(testCtx(t), "", 9))(t)
	older := timeline.Checkpoints[max(0, len(timeline.Checkpoints)-len(s.checkpoints)):]
	if !reflect.DeepEqual(older, s.checkpoints) || timeline.Quota != 77<<20 {
		t.Errorf("the timeline is %+v, and the checkpoints were %+v", timeline, s.checkpoints)
	}
	s.in.sh("carrel checkpoint new")
	s.mustCLI("checkpoint", "revert", s.checkpoints[0].ID, "--user", "alice")
	wantText(t, "the reverted file", s.in.sh("cat a; git fsck"), "one")
}

// wantTools needs the packs with their signatures, settings and pins, the last good policy, and the secrets' key.
func (s *stored) wantTools() {
	got := s.tool(0, "run", "probe_none", `code=import os; print(os.environ["TOKEN"][::-1][:5])`)
	wantText(s.t, "the tool", got.Stdout+fmt.Sprint(got.Warnings), "eborp", "last good policy")
	wantText(s.t, "the git pack", s.tool(0, "run", "git_ls_remote", "repository=team/app").Stdout, "refs/heads/main")
}

func TestUpKeepsTheSecretAndTheSandboxOfTheRelease(t *testing.T) {
	t.Parallel()
	c := install(t, "JWT_SECRET=")
	current := c.binary
	c.binary = releasedBuild(t)
	c.startUp()
	sh, before := c.markedShell(), c.ready
	secretFile := filepath.Join(c.dataDir, "state", "jwt-secret")
	secret := string(must(os.ReadFile(secretFile))(t))

	// A clean exit of "carrel up" would stop the sandbox.
	c.server.stop(t, syscall.SIGKILL)
	c.binary = current
	c.startUp()
	if c.ready.Container != before.Container || string(must(os.ReadFile(secretFile))(t)) != secret {
		t.Error("the sandbox or the JWT secret was replaced")
	}
	wantAuthResult(t, "the release's token", c.dial(authMessage(before.Token)), "auth:ok")
	c.wantShellIntact(sh)
}
