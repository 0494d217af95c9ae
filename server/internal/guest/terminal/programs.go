//go:build linux

package terminal

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// maxNamed bounds the programs that a refusal names.
	maxNamed = 5
	// maxComm is how many bytes of a program's name the kernel keeps.
	maxComm = 15
)

// programs returns the distinct names of the programs that a hang-up would interrupt: the shell's jobs,
// whether in the foreground, in the background or stopped, and any program that has replaced the shell.
func (t *terminal) programs() ([]string, error) {
	pids, err := process.PIDs()
	if err != nil {
		return nil, err
	}
	shell, idleName := t.shell.PID(), t.shellName[:min(len(t.shellName), maxComm)]
	var names []string
	for _, pid := range pids {
		s, ok := process.ReadStat(pid)
		isJob, isReplacement := s.Parent == shell && s.Session == shell, pid == shell && s.Name != idleName
		if ok && s.State != "Z" && (isJob || isReplacement) {
			names = append(names, s.Name)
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
	}
	if len(names) == 0 {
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
