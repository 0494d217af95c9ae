//go:build linux

package process

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// PIDs lists all processes in view, in order.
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

// Stat is the start of a process's /proc/PID/stat.
type Stat struct {
	Name, State     string
	Parent, Session int
}

// ReadStat reports false for a process that is gone.
func ReadStat(pid int) (Stat, bool) {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return parseStat(string(text))
}

// parseStat reads "PID (NAME) STATE PARENT GROUP SESSION ...". The name can hold anything.
func parseStat(text string) (s Stat, ok bool) {
	start, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	if start < 0 || end < start {
		return s, false
	}
	s.Name = text[start+1 : end]
	var group int
	_, err := fmt.Sscan(text[end+1:], &s.State, &s.Parent, &group, &s.Session)
	return s, err == nil
}
