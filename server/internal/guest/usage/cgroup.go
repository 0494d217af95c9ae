// Package usage reads what a sandbox is using: CPU, memory and ports.
package usage

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Cgroup is where the sandbox's cgroup is mounted. The zero value has no numbers.
type Cgroup string

// source is a number in a file: the one after key, or with no key the only one.
type source struct {
	file, key string
	scale     int64
}

// number is where cgroup v2, and then v1, keep a number.
type number [2]source

var (
	oomKills    = number{{"memory.events", "oom_kill", 1}, {"memory/memory.oom_control", "oom_kill", 1}}
	pidRefusals = number{{"pids.events", "max", 1}, {"pids/pids.events", "max", 1}}
	cpuNanos    = number{{"cpu.stat", "usage_usec", 1000}, {"cpuacct/cpuacct.usage", "", 1}}
	memoryBytes = number{{"memory.current", "", 1}, {"memory/memory.usage_in_bytes", "", 1}}
	spareBytes  = number{{"memory.stat", "inactive_file", 1}, {"memory/memory.stat", "total_inactive_file", 1}}
)

// OOMKills counts the processes killed at the memory limit, or is 0 where the
// kernel does not.
func (c Cgroup) OOMKills() int64 {
	n, _ := c.read(oomKills)
	return n
}

// PIDRefusals counts the forks refused at the PID limit, likewise.
func (c Cgroup) PIDRefusals() int64 {
	n, _ := c.read(pidRefusals)
	return n
}

// CPUTime returns the processor time that the sandbox has used.
func (c Cgroup) CPUTime() (nanoseconds int64, known bool) { return c.read(cpuNanos) }

// memory leaves out the cache that the kernel would drop first, as "docker stats" does.
func (c Cgroup) memory() (bytes int64, known bool) {
	all, known := c.read(memoryBytes)
	spare, _ := c.read(spareBytes)
	return max(all-spare, 0), known
}

func (c Cgroup) read(n number) (value int64, known bool) {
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
