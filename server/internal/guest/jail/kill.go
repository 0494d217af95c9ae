//go:build linux

package jail

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
)

// killAll kills each descendant of the guest. That spares only the relay of an exec link, whose
// parent is outside the container. It stops all processes first, so that none can escape by forking.
func killAll() {
	_ = unix.Kill(-1, unix.SIGSTOP)
	defer func() { _ = unix.Kill(-1, unix.SIGCONT) }()
	pids, _ := process.PIDs()
	for _, pid := range pids {
		if pid == 1 {
			continue
		}
		if stat, ok := process.ReadStat(pid); !ok || stat.Parent != 0 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}

// waitFor reaps children until the child pid has exited, and returns its status.
func waitFor(pid int) (status unix.WaitStatus) {
	for {
		ended, err := unix.Wait4(-1, &status, unix.WALL, nil)
		if ended == pid || err != nil && !errors.Is(err, unix.EINTR) {
			return status
		}
	}
}

// killAndReapAll returns once the guest has no children. It then has no descendants either, since PID 1 adopts every orphan.
func killAndReapAll() {
	for {
		ended, err := unix.Wait4(-1, nil, unix.WALL|unix.WNOHANG, nil)
		if errors.Is(err, unix.ECHILD) {
			return
		}
		if ended == 0 {
			killAll()
			_, _ = unix.Wait4(-1, nil, unix.WALL, nil)
		}
	}
}
