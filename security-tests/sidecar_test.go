package securitytests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// nonDumpableShop has made itself non-dumpable.
const nonDumpableShop = `python3 -c 'import ctypes, sys, shop; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); shop.main(*sys.argv[1:])'`

func (s shopServer) nonDumpable() bool {
	return s.run("cat", fmt.Sprintf("/proc/%d/environ", s.pid)).status != 0
}

func TestWithNoSidecarASealedProcessIsRefusedWithTheRemedy(t *testing.T) {
	t.Parallel()
	c := up(t)
	c.copyShop("python")
	c.mustCLI("debug", "grant")
	server := c.connect().startShop(nonDumpableShop, 4000)
	c.agent(t).wantRefused("debug_attach", with{"pid": server.pid}, "is not dumpable", "debug.sidecar", "carrel debug grant")
	if len(c.containersOf("sidecar")) > 0 || !server.nonDumpable() {
		t.Error("the process was opened")
	}
}

func TestTheSidecarOpensOneSealedProcessUntilTheGrantEnds(t *testing.T) {
	t.Parallel()
	c := serve(t, "CARREL_DEBUG_SIDECAR=true")
	c.copyShop("python")
	a, in := c.agent(t), c.connect()
	server, other := in.startShop(nonDumpableShop, 4000), in.startShop(nonDumpableShop, 4001)
	a.wantRefused("debug_attach", with{"pid": server.pid}, "is not dumpable", "carrel debug grant")
	c.mustCLI("debug", "grant", "--user", "alice")
	a.wantRefused("debug_attach", with{"pid": 1}, "no process 1")
	a.mustCall("set_breakpoint", with{"path": "shop.py", "text": "answers"})
	a.mustCall("debug_attach", with{"pid": server.pid})
	answer := server.visit()
	a.callAndWait("debug_wait", nil).wantStop("breakpoint", "answers", "visits=2")

	sidecars := c.containersOf("sidecar")
	if len(sidecars) != 1 || !toolResult[protocol.DebugState](a, "debug_status", nil).Sidecar || !other.nonDumpable() {
		t.Fatalf("got the sidecars %v, or the other process is open", sidecars)
	}
	found := must(c.engine.ContainerInspect(testCtx(t), sidecars[0]))(t)
	h := found.HostConfig
	if h.Privileged || !h.ReadonlyRootfs || h.NetworkMode != "none" || string(h.PidMode) != "container:"+c.ready.Container ||
		!slices.Equal(h.CapDrop, []string{"ALL"}) || !slices.Equal(h.CapAdd, []string{"CAP_SYS_PTRACE"}) ||
		!slices.Contains(h.SecurityOpt, "no-new-privileges") {
		t.Errorf("the sidecar has %+v", h)
	}
	for _, mount := range found.Mounts {
		if mount.Type == "bind" && (mount.RW || strings.HasPrefix(mount.Source, c.project)) {
			t.Errorf("the sidecar mounts %+v", mount)
		}
	}
	// The sandbox sees the sidecar's process, but cannot read or signal it, and has gained no capability.
	pid := in.sh(`pgrep -u 0 -f 'carrel sidecar'`)
	wantText(t, "its capabilities", in.sh("grep CapEff /proc/"+pid+"/status"), "0000000000080000")
	wantText(t, "the sandbox's", in.sh("grep -E 'Cap(Eff|Bnd)' /proc/self/status"),
		"CapEff:\t0000000000000000", "CapBnd:\t0000000000000001")
	for _, script := range []string{"ls /proc/%s/root/", "cat /proc/%s/environ", "kill -0 %s"} {
		if got := in.run("sh", "-c", fmt.Sprintf(script, pid)); got.status == 0 {
			t.Errorf("%s: %+v", script, got)
		}
	}

	c.mustCLI("debug", "revoke", "--user", "alice")
	wantText(t, "the held answer", <-answer, "visit 2")
	eventually(t, "the sidecar to go", func() bool { return len(c.containersOf("sidecar")) == 0 })
	wantText(t, "the next answer", <-server.visit(), "visit 3")
	if !server.nonDumpable() || !c.hasReceipt("container.sidecar", "allow") {
		t.Error("the process was not sealed again, or the sidecar has no receipt")
	}
	in.wantNoDebugger()
}
