//go:build linux

package pid1

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
)

const (
	// haltTime is how long a halt lasts unless it is renewed. A halt expires so that a lost link or server cannot leave it in force.
	haltTime = 3 * time.Second
	// stopTimeout is how long processes have to stop before their children are stopped too.
	stopTimeout = 20 * time.Millisecond
)

// halter stops the sandbox's processes with SIGSTOP, for when the engine cannot pause them.
// The freezer of cgroup v1 gives up while one of them waits for the disk, as a fast writer does.
//
// Parents are stopped before their children and continued after them, so that a shell
// does not see its job stop.
type halter struct {
	// root is the process whose descendants are stopped.
	root int

	mu      sync.Mutex
	stopped []int
	release *time.Timer
}

func (h *halter) halt() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for generation := []int{h.root}; len(generation) > 0; {
		generation = childrenOf(generation)
		// Leave out jobs that the user has suspended, so that resume does not continue them.
		running := slices.DeleteFunc(slices.Clone(generation), isStopped)
		for _, pid := range running {
			if unix.Kill(pid, unix.SIGSTOP) == nil && !slices.Contains(h.stopped, pid) {
				h.stopped = append(h.stopped, pid)
			}
		}
		for deadline := time.Now().Add(stopTimeout); len(running) > 0 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			running = slices.DeleteFunc(running, isStopped)
		}
	}
	if h.release == nil {
		h.release = time.AfterFunc(haltTime, h.resume)
	}
	h.release.Reset(haltTime)
}

func (h *halter) resume() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, pid := range slices.Backward(h.stopped) {
		_ = unix.Kill(pid, unix.SIGCONT)
	}
	h.stopped = nil
}

func childrenOf(parents []int) []int {
	pids, _ := process.PIDs()
	return slices.DeleteFunc(pids, func(pid int) bool {
		stat, ok := process.ReadStat(pid)
		return !ok || !slices.Contains(parents, stat.Parent)
	})
}

func isStopped(pid int) bool {
	stat, _ := process.ReadStat(pid)
	return stat.State == "T" || stat.State == "t"
}
