//go:build linux

package jail

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// killAll kills each process that descends from the guest. That spares only the relay of an
// exec link, whose parent is outside the container. All are stopped first, so no fork outruns it.
func killAll() {
	_ = unix.Kill(-1, unix.SIGSTOP)
	defer func() { _ = unix.Kill(-1, unix.SIGCONT) }()
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == 1 {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The state and the parent follow the name, which can hold anything.
		if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) < 2 || fields[1] != "0" {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}

// await collects children until this one has ended.
func await(pid int) (status unix.WaitStatus) {
	for {
		ended, err := unix.Wait4(-1, &status, unix.WALL, nil)
		if ended == pid || err != nil && !errors.Is(err, unix.EINTR) {
			return status
		}
	}
}

// endAll returns once the guest has no child, and so no descendant: every orphan becomes its own.
func endAll() {
	for {
		ended, err := unix.Wait4(-1, nil, unix.WALL|unix.WNOHANG, nil)
		if errors.Is(err, unix.ECHILD) {
			return
		} else if ended == 0 {
			killAll()
			_, _ = unix.Wait4(-1, nil, unix.WALL, nil)
		}
	}
}
