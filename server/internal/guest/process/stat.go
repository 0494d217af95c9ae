//go:build linux

package process

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// PIDs lists the processes in /proc, in ascending order.
func PIDs() (pids []int, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids, err
}

// Stat holds some fields of /proc/PID/stat.
type Stat struct {
	Name, State     string
	Parent, Session int
	// Flags holds the kernel's PF_* bits.
	Flags uint64
	// StartTime is in clock ticks since boot. It tells a process from a later process with the same pid.
	StartTime int64
}

// ReadStat reads /proc/PID/stat. It reports false if the process is gone.
func ReadStat(pid int) (Stat, bool) {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return parseStat(string(text))
}

// parseStat parses "PID (NAME) STATE PARENT GROUP SESSION ...", as in proc_pid_stat(5). The name can hold any bytes.
func parseStat(text string) (s Stat, ok bool) {
	start, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	if start < 0 || end < start {
		return s, false
	}
	fields := strings.Fields(text[end+1:])
	if len(fields) < 20 {
		return s, false
	}
	s.Name, s.State = text[start+1:end], fields[0]
	var errs [4]error
	s.Parent, errs[0] = strconv.Atoi(fields[1])
	s.Session, errs[1] = strconv.Atoi(fields[3])
	s.Flags, errs[2] = strconv.ParseUint(fields[6], 10, 64)
	s.StartTime, errs[3] = strconv.ParseInt(fields[19], 10, 64)
	return s, errs == [4]error{}
}
