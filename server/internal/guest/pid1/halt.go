//go:build linux

package pid1

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// haltTime is how long a halt lasts unless it is renewed. It ends by itself, so that no lost link or server can leave it in force.
	haltTime = 3 * time.Second
	// stopPatience is how long processes have to stop before their children are stopped too.
	stopPatience = 20 * time.Millisecond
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
		// A job that the user has suspended is not to be continued.
		running := slices.DeleteFunc(slices.Clone(generation), isStopped)
		for _, pid := range running {
			if unix.Kill(pid, unix.SIGSTOP) == nil && !slices.Contains(h.stopped, pid) {
				h.stopped = append(h.stopped, pid)
			}
		}
		for deadline := time.Now().Add(stopPatience); len(running) > 0 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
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

func childrenOf(parents []int) (children []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent := stateOf(pid); slices.Contains(parents, parent) {
				children = append(children, pid)
			}
		}
	}
	return children
}

func isStopped(pid int) bool {
	state, _ := stateOf(pid)
	return state == "T" || state == "t"
}

// stateOf returns nothing for a process that is gone.
func stateOf(pid int) (state string, parent int) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The name, in brackets, can hold anything.
	if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > 1 {
		parent, _ = strconv.Atoi(fields[1])
		return fields[0], parent
	}
	return "", 0
}
