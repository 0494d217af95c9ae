//go:build full

package securitytests

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/carrel-dev/carrel/server/protocol"
)

// memoryHog wants 400 MiB, and processHog 600 processes at once. Each prints "unlimited" if it gets them.
const (
	memoryHog  = `perl -e '$size = 400 << 20; $held = "x" x $size; print "unlimited"'`
	processHog = `perl -e 'pipe R, W; for (1..600) { defined($child = fork) or die "refused: $!";
		$child or close W, <R>, exit } print "unlimited"'`
)

// exerciseSession starts a session on an engine, and uses each part of it.
func (e *privateEngine) exerciseSession(settings ...string) *carrel {
	t := e.t
	t.Helper()
	o := newFakeInternet(t, "site.test")
	o.text("/", "hello")
	c := serve(t, e.settings(o.settings(append(settings, "CARREL_SANDBOX_MEMORY=256MiB", "CARREL_SANDBOX_CPUS=0.5")...)...)...)
	// The test's user may not own what these sandboxes wrote.
	t.Cleanup(func() { asRoot(t, "chown", "-R", fmt.Sprint(os.Getuid()), c.dataDir) })
	in, files := c.connect(), c.api.Files(c.ready.Session)

	const app = `use IO::Socket::INET; $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:3000", Listen => 5);
		while ($peer = $server->accept) { 1 while <$peer> =~ /\S/; print $peer "HTTP/1.0 200 OK\r\n\r\nfrom the app"; close $peer }`
	draft := must(files.Write(testCtx(t), "app.pl", protocol.ExpectAbsent, strings.NewReader("draft")))(t)
	must(files.Write(testCtx(t), "app.pl", draft.Version, strings.NewReader(app)))(t)
	_, err := files.Write(testCtx(t), "app.pl", draft.Version, strings.NewReader("stale"))
	if err == nil || in.sh("cat app.pl") != app {
		t.Errorf("after a stale save, which gave %v, the file holds %q", err, in.sh("cat app.pl"))
	}

	sh := in.shell()
	sh.typeLine("echo $((6*7))-typed; perl app.pl")
	sh.expect("42-typed")
	eventually(t, "the app's port", func() bool { return len(must(c.api.Status(testCtx(t), c.ready.Session))(t).Ports) == 1 })
	_, page := c.openPreview(c.api, c.ready.Session, 3000).want(http.StatusOK, "/")
	wantText(t, "the preview", page, "from the app")
	check(t, in.CloseTerminal(testCtx(t), sh.id))
	eventually(t, "the app to end with its terminal", func() bool {
		return len(must(c.api.Status(testCtx(t), c.ready.Session))(t).Ports) == 0
	})

	wantText(t, "egress", in.sh("curl -sS https://site.test; echo; curl -sS http://other.test"), "hello\n", "Carrel refused other.test:80")
	if got := in.run("touch", "/usr/local/bin/carrel", "/etc/x"); got.status == 0 || in.sh("touch ~/kept /tmp/x; id -u") != "1000" {
		t.Errorf("writing to the image gave %+v, or the uid is not 1000", got)
	}

	throttled := func() uint64 {
		reply := must(e.api.ContainerStatsOneShot(testCtx(t), c.ready.Container))(t)
		defer reply.Body.Close()
		var stats container.StatsResponse
		check(t, json.NewDecoder(reply.Body).Decode(&stats))
		return stats.CPUStats.ThrottlingData.ThrottledPeriods
	}
	sh = in.shell()
	before := throttled()
	sh.typeLine("while :; do :; done")
	eventually(t, "the kernel to throttle a busy loop", func() bool { return throttled() > before+5 })
	check(t, in.CloseTerminal(testCtx(t), sh.id))

	marked := c.markedShell()
	c.server.stop(t, syscall.SIGKILL)
	c.startServe()
	c.wantShellIntact(marked)
	return c
}

// doctorChecks is each of the doctor's checks as "STATUS: DETAIL", by name.
func (c *carrel) doctorChecks(wantOK bool) map[string]string {
	c.t.Helper()
	var report struct {
		OK     bool
		Checks []struct{ Name, Status, Detail string }
	}
	got := c.cli("doctor", "--json")
	check(c.t, json.Unmarshal([]byte(got.stdout), &report))
	if report.OK != wantOK || (got.status == 0) != wantOK {
		c.t.Errorf("the doctor said %+v", got)
	}
	checks := map[string]string{}
	for _, found := range report.Checks {
		checks[found.Name] = found.Status + ": " + found.Detail
	}
	return checks
}

func wantEveryLayer(t *testing.T, checks map[string]string) {
	t.Helper()
	for _, name := range []string{"user", "capabilities", "privileges", "seccomp", "root", "network", "memory", "swap", "pids", "cpu"} {
		wantText(t, name, checks[name], "ok: ")
	}
}

func TestAnEngineThatRemapsUsersWorks(t *testing.T) {
	t.Parallel()
	c := newEngine(t, map[string]any{"userns-remap": "daemon"}).exerciseSession()
	const mapped = firstRemappedID + 1000
	owner := strings.TrimSpace(string(must(rootCommand("stat", "-c", "%u:%g", filepath.Join(c.project, "app.pl")).Output())(t)))
	if owner != fmt.Sprint(mapped, ":", mapped) {
		t.Errorf("on the host, a saved file belongs to %s", owner)
	}
	in := c.connect()
	// This is not asked of gVisor, whose older releases send no signal for a key.
	sh := in.shell()
	sh.typeLine(`perl -e '$SIG{INT} = sub { die 6*7, "-interrupted\n" }; warn 6*7, "-asleep\n"; sleep'`)
	sh.expect("42-asleep")
	sh.typeLine("\x03")
	sh.expect("42-interrupted")

	if got := in.run("bash", "-c", memoryHog); got.status != 137 {
		t.Errorf("the hog gave %+v", got)
	}
	c.awaitNotice(protocol.NoticeMemory)
	wantText(t, "the crowd", in.run("bash", "-c", processHog).stderr, "refused")
	c.awaitNotice(protocol.NoticePIDs)

	checks := c.doctorChecks(true)
	wantEveryLayer(t, checks)
	wantText(t, "userns", checks["userns"], "ok: remapped", fmt.Sprint(mapped))
	wantText(t, "the runtime", checks["runtime"], "share the host's kernel")
}

func TestUpOnARemappedEngineSaysWhoMustOwnTheProject(t *testing.T) {
	t.Parallel()
	c := install(t, newEngine(t, map[string]any{"userns-remap": "daemon"}).settings()...)
	mapped := fmt.Sprintf("%[1]d:%[1]d", firstRemappedID+1000)
	wantText(t, "the error", c.cli("up", c.project, "--listen", "127.0.0.1:0").stderr, "cannot write", "chown -R "+mapped)
	asRoot(t, "chown", mapped, c.project)
	c.startUp()
	c.connect().sh("touch made")
}

// gVisorEngine has runsc, and two runtimes that only seem to be.
func gVisorEngine(t *testing.T) *privateEngine {
	lax := filepath.Join(t.TempDir(), "lax")
	check(t, os.WriteFile(lax, []byte("#!/bin/sh\nexec runsc --network=none --ignore-cgroups \"$@\"\n"), 0o755))
	return newEngine(t, map[string]any{"runtimes": map[string]any{
		"runsc":       map[string]any{"path": "runsc", "runtimeArgs": []string{"--network=none"}},
		"runsc-lax":   map[string]any{"path": lax},
		"runsc-false": map[string]any{"path": "runc"},
	}})
}

func TestGVisorWorks(t *testing.T) {
	t.Parallel()
	c := gVisorEngine(t).exerciseSession("CARREL_SANDBOX_RUNTIME=runsc")
	inside, host := c.connect().sh("cat /proc/version"), must(os.ReadFile("/proc/version"))(t)
	if inside == strings.TrimSpace(string(host)) {
		t.Errorf("the sandbox sees the host's kernel: %s", inside)
	}
	// The host sees gVisor as one program, so a limit ends all of it.
	for script, words := range map[string]string{memoryHog: "256 MiB of memory", processHog: "sandbox.pids"} {
		before := c.session().Container
		if got := c.cli("exec", "--user", "alice", "--", "bash", "-c", script); got.status == 0 || got.stdout != "" {
			t.Errorf("%s: got %+v", script, got)
		}
		eventually(t, "a new sandbox", func() bool {
			now := c.session()
			return now.Container != before && now.State == protocol.StateRunning
		})
		wantText(t, "the notice", c.awaitNotice(protocol.NoticeRestarted).Message, words)
		c.connect().sh("test -s app.pl; test -e ~/kept")
	}

	checks := c.doctorChecks(true)
	wantEveryLayer(t, checks)
	wantText(t, "the runtime", checks["runtime"], "ok: runsc", "kernel of their own")
	wantText(t, "the link", checks["link"], "exec")
	wantText(t, "userns", checks["userns"], "not remapped")
}

func TestTheDoctorSeesThroughARuntimeThatOnlySeemsToBeGVisor(t *testing.T) {
	t.Parallel()
	e := gVisorEngine(t)
	checks := install(t, e.settings("CARREL_SANDBOX_RUNTIME=runsc-lax")...).doctorChecks(false)
	wantText(t, "memory", checks["memory"], "fail: not in force")
	wantText(t, "the runtime", checks["runtime"], "kernel of their own")

	checks = install(t, e.settings("CARREL_SANDBOX_RUNTIME=runsc-false")...).doctorChecks(false)
	wantEveryLayer(t, checks)
	wantText(t, "the runtime", checks["runtime"], "fail: ", "host's own kernel")
}
