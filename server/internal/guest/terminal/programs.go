//go:build linux

package terminal

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxNamed bounds the programs that a refusal names.
	maxNamed = 5
	// maxComm is how many bytes of a program's name the kernel keeps.
	maxComm = 15
)

// stat is the start of a process's /proc/PID/stat.
type stat struct {
	name, state     string
	parent, session int
}

// parseStat reads "PID (NAME) STATE PARENT GROUP SESSION ...". The name can hold anything.
func parseStat(text string) (s stat, ok bool) {
	start, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	if start < 0 || end < start {
		return s, false
	}
	s.name = text[start+1 : end]
	var group int
	_, err := fmt.Sscan(text[end+1:], &s.state, &s.parent, &group, &s.session)
	return s, err == nil
}

// programs names, once each, what a hang-up would interrupt: the shell's jobs, whether in the
// foreground, in the background or stopped, and any program that has replaced the shell.
func (t *terminal) programs() ([]string, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	shell, idleName := t.shell.PID(), t.shellName[:min(len(t.shellName), maxComm)]
	var names []string
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		text, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // It may have just ended.
		s, ok := parseStat(string(text))
		isJob, isReplacement := s.parent == shell && s.session == shell, pid == shell && s.name != idleName
		if ok && s.state != "Z" && (isJob || isReplacement) {
			names = append(names, s.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// checkIdle returns a conflict unless the terminal is known to run only its shell.
func (t *terminal) checkIdle() *protocol.Error {
	names, err := t.programs()
	if err != nil {
		return protocol.Errorf(protocol.CodeConflict, "Cannot tell what the terminal is running: %q.", err.Error())
	} else if len(names) == 0 {
		return nil
	}
	var list []string
	for _, name := range names[:min(len(names), maxNamed)] {
		list = append(list, strconv.Quote(name))
	}
	if more := len(names) - maxNamed; more > 0 {
		list = append(list, fmt.Sprintf("and %d more", more))
	}
	return protocol.Errorf(protocol.CodeConflict, "The terminal is running %s.", strings.Join(list, ", "))
}
