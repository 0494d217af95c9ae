package doctor

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// fromOutside reads, from the host's /proc and /sys under root, how the kernel confines the process that runs a
// container. A runtime with its own kernel shows none of that inside the container. The result is empty unless the
// process is visible and its command line names the container, which is not so from another machine or PID
// namespace.
func fromOutside(root fs.FS, pid int, containerID string) observations {
	read := func(parts ...string) string {
		text, _ := fs.ReadFile(root, path.Join(parts...)) // what is missing stays unconfirmed
		return string(text)
	}
	process := fmt.Sprint("proc/", pid)
	if !strings.Contains(read(process, "cmdline"), containerID) {
		return observations{}
	}
	var output strings.Builder
	for line := range strings.Lines(read(process, "status")) {
		if name, value, _ := strings.Cut(line, ":"); name == "Seccomp" || name == "NoNewPrivs" {
			fmt.Fprintf(&output, "%s=%s\n", name, strings.TrimSpace(value))
		}
	}
	for line := range strings.Lines(read(process, "cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		for _, limit := range limitFiles {
			if !slices.Contains(strings.Split(controllers, ","), limit.controller) || strings.Contains(group, "..") {
				continue
			}
			if value := read("sys/fs/cgroup", limit.controller, group, limit.file); value != "" {
				fmt.Fprintf(&output, "%s=%s\n", limit.name, strings.TrimSpace(value))
			}
		}
	}
	return parseObservations(output.String())
}

// limitFiles has the names that probe.sh uses. Cgroup v2 names no controller.
var limitFiles = []struct{ name, controller, file string }{
	{"memory", "", "memory.max"},
	{"swap", "", "memory.swap.max"},
	{"pids", "", "pids.max"},
	{"quota", "", "cpu.max"},
	{"memory", "memory", "memory.limit_in_bytes"},
	{"memory+swap", "memory", "memory.memsw.limit_in_bytes"},
	{"pids", "pids", "pids.max"},
	{"quota", "cpu", "cpu.cfs_quota_us"},
	{"period", "cpu", "cpu.cfs_period_us"},
}
