//go:build linux

package pid1

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"

	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
)

// forkTimeout is how long a fork may take before the guest looks for a stopped child.
const forkTimeout = 100 * time.Millisecond

// superviseFork calls fork, and keeps user code from freezing the guest by sending SIGSTOP to the
// new child. The forking thread cannot be interrupted until the child has called exec, so a child
// that is stopped before then is killed. Garbage collection is turned off meanwhile: it would wait
// for the forking thread, and every other goroutine would wait for the collection.
func superviseFork(fork func()) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	// A collection that was triggered just before may not have begun yet. This call waits for it.
	runtime.GC()
	forked := make(chan struct{})
	defer close(forked)
	watchdog := time.AfterFunc(forkTimeout, func() {
		for {
			killStoppedForks()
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

// killStoppedForks kills each stopped child that still has the guest's name, and so has not called exec.
func killStoppedForks() {
	comm, _ := os.ReadFile("/proc/self/comm")
	ownName := strings.TrimSpace(string(comm))
	pids, _ := process.PIDs()
	for _, pid := range pids {
		if stat, ok := process.ReadStat(pid); ok && stat.Name == ownName && stat.State == "T" && stat.Parent == 1 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}
