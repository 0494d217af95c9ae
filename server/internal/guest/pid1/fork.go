//go:build linux

package pid1

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// forkTimeout is how long a fork may take before the guest looks for a reason.
const forkTimeout = 100 * time.Millisecond

// superviseFork keeps a sibling from freezing the guest with SIGSTOP. The
// forking thread cannot be interrupted until the child has run its program, so a
// child that is stopped before then is killed. A garbage collection would wait
// for that thread, and everything else for the collection, so none may start.
func superviseFork(fork func()) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	// One that was triggered just before may not have begun yet. This outlasts it.
	runtime.GC()
	forked := make(chan struct{})
	defer close(forked)
	watchdog := time.AfterFunc(forkTimeout, func() {
		for {
			killStoppedCopies()
			select {
			case <-forked:
				return
			case <-time.After(forkTimeout):
			}
		}
	})
	defer watchdog.Stop()
	fork()
}

// killStoppedCopies kills each stopped child that still has the guest's name.
func killStoppedCopies() {
	name, _ := os.ReadFile("/proc/self/comm")
	stoppedCopy := " (" + strings.TrimSpace(string(name)) + ") T 1 "
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat"); strings.HasPrefix(string(stat), entry.Name()+stoppedCopy) {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}
