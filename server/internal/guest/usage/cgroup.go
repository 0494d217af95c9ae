// Package usage reads what a sandbox is using: CPU, memory and ports.
package usage

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Cgroup is the path where the sandbox's cgroup is mounted. With the zero value, every metric is unknown.
type Cgroup string

// source locates a number in a file: the number after key or, with no key, the file's only number.
type source struct {
	file, key string
	scale     int64
}

// metric holds a number's source in cgroup v2, and then its source in v1.
type metric [2]source

var (
	oomKills      = metric{{"memory.events", "oom_kill", 1}, {"memory/memory.oom_control", "oom_kill", 1}}
	pidRefusals   = metric{{"pids.events", "max", 1}, {"pids/pids.events", "max", 1}}
	cpuNanos      = metric{{"cpu.stat", "usage_usec", 1000}, {"cpuacct/cpuacct.usage", "", 1}}
	memoryBytes   = metric{{"memory.current", "", 1}, {"memory/memory.usage_in_bytes", "", 1}}
	inactiveBytes = metric{{"memory.stat", "inactive_file", 1}, {"memory/memory.stat", "total_inactive_file", 1}}
)

// OOMKills returns how many processes were killed at the memory limit, or 0 if the
// kernel does not count them.
func (c Cgroup) OOMKills() int64 {
	n, _ := c.read(oomKills)
	return n
}

// PIDRefusals returns how many forks failed at the PID limit, or 0 if the kernel does not count them.
func (c Cgroup) PIDRefusals() int64 {
	n, _ := c.read(pidRefusals)
	return n
}

// CPUTime returns the processor time that the sandbox has used.
func (c Cgroup) CPUTime() (nanoseconds int64, known bool) { return c.read(cpuNanos) }

// memory returns the memory in use, less the inactive file cache, as "docker stats" does.
func (c Cgroup) memory() (bytes int64, known bool) {
	all, known := c.read(memoryBytes)
	inactive, _ := c.read(inactiveBytes)
	return max(all-inactive, 0), known
}

func (c Cgroup) read(n metric) (value int64, known bool) {
	if c == "" {
		return 0, false
	}
	for _, s := range n {
		if text, err := os.ReadFile(filepath.Join(string(c), s.file)); err == nil {
			value, known = parseNumber(string(text), s.key)
			return value * s.scale, known
		}
	}
	return 0, false
}

func parseNumber(text, key string) (value int64, found bool) {
	if key != "" {
		key += " "
	}
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			if n, err := strconv.ParseInt(strings.TrimSpace(rest), 10, 64); err == nil {
				return max(n, 0), true
			}
		}
	}
	return 0, false
}
