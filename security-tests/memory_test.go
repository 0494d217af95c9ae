package securitytests

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
)

// peakMiB reads a process's peak resident memory from the text of its /proc/PID/status.
func peakMiB(t *testing.T, status string) int {
	return must(strconv.Atoi(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindStringSubmatch(status)[1]))(t) >> 10
}

func (in sandboxConn) guestPeakMiB() int { return peakMiB(in.t, in.sh("cat /proc/1/status")) }

// limitMemoryGrowth notes the server's peak memory. The function that it returns fails the test if the peak
// has since grown by more than limitMiB.
//
// The race detector's own memory is several times the program's, and cannot be told apart from it. So on such
// a server the growth is only logged. "make test-full" also runs every test on the ordinary build.
func (c *carrel) limitMemoryGrowth(limitMiB int) (checkMemory func()) {
	peak := func() int {
		return peakMiB(c.t, string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", c.server.cmd.Process.Pid)))(c.t)))
	}
	before := peak()
	return func() {
		c.t.Helper()
		grown := peak() - before
		c.t.Logf("the server grew by %d MiB, from %d", grown, before)
		if c.builtWithRace() {
			c.t.Logf("the limit of %d MiB does not apply to a server with the race detector", limitMiB)
		} else if grown > limitMiB {
			c.t.Errorf("that is more than the limit of %d MiB", limitMiB)
		}
	}
}

// limitServerAndGuestGrowth is limitMemoryGrowth with the same limit on the first session's guest.
func (c *carrel) limitServerAndGuestGrowth(limitMiB int) (checkMemory func()) {
	in := c.connect()
	checkServer, before := c.limitMemoryGrowth(limitMiB), in.guestPeakMiB()
	return func() {
		c.t.Helper()
		checkServer()
		if after := in.guestPeakMiB(); after-before > limitMiB {
			c.t.Errorf("the guest's peak rose from %d to %d MiB", before, after)
		}
	}
}
