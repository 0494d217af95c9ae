package securitytests

import (
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// It runs alone, since a program that waits for a core stays under its quota.
// Each program has a bound of its own, in case the limit that it tests should fail.
func TestANeighbourWorksOnBesideAGreedySession(t *testing.T) {
	c, bob := withNeighbour(t, "CARREL_SANDBOX_PIDS=128", "CARREL_SANDBOX_MEMORY=256MiB", "CARREL_SANDBOX_CPUS=1")
	beside := func(name, program string, underWay func()) {
		t.Log(name)
		sh := c.connect().shell()
		sh.typeLine(program)
		underWay()
		bob.wantResponsive()
		if now := c.session(); now.State != protocol.StateRunning || now.Container != c.ready.Container {
			t.Errorf("after %s: %+v", name, now)
		}
		c.ready.Container = must(c.api.RestartSession(testCtx(t), c.ready.Session, protocol.StartSession{}))(t).Container
	}
	beside("a fork bomb of at most 512 processes",
		`perl -e 'my $end = time + 90; `+
			`for (1..9) { until (defined fork) { exit if time > $end; select undef, undef, undef, 0.01 } } sleep $end - time'`,
		func() { c.awaitNotice(protocol.NoticePIDs) })
	beside("eight busy loops", `for i in $(seq 8); do timeout 90 sh -c 'while :; do :; done' & done`, func() {
		in := c.connect()
		eventually(t, "the CPU quota to throttle", func() bool {
			return in.run("sh", "-c", `cat /sys/fs/cgroup/cpu.stat /sys/fs/cgroup/cpu/cpu.stat | grep -q '^nr_throttled [1-9]'`).status == 0
		})
	})
	beside("a hog of 512 MiB, over and over", `for i in $(seq 200); do perl -e '$x = "x"; $x x= 512 << 20'; done`,
		func() { c.awaitNotice(protocol.NoticeMemory) })
}
