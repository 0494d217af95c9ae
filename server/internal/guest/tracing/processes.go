//go:build linux

package tracing

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	watchInterval = 50 * time.Millisecond
	// settledTicks is the age at which a process counts as settled, in clock ticks of 10 ms.
	settledTicks = 200
	// forkNoExec is the kernel's PF_FORKNOEXEC.
	forkNoExec = 0x40
)

// printProcesses prints the process list as JSON. Given a pid, it prints only that process, in more detail.
func printProcesses(only []string) error {
	all := processLister{}.list()
	if len(only) > 0 {
		all.Processes = slices.DeleteFunc(all.Processes, func(p link.Process) bool { return strconv.Itoa(p.PID) != only[0] })
		for i := range all.Processes {
			addDetails(&all.Processes[i])
		}
	}
	return json.NewEncoder(os.Stdout).Encode(all)
}

// watchProcesses prints the process list as a line of JSON whenever it changes.
func watchProcesses() error {
	var last []byte
	for known := (processLister{}); ; time.Sleep(watchInterval) {
		now, err := json.Marshal(known.list())
		if err == nil && !bytes.Equal(now, last) {
			_, err = fmt.Printf("%s\n", now)
		}
		last = now
		if err != nil {
			return err
		}
	}
}

// processLister lists the user's processes. It caches what it has learned of each executable.
type processLister map[binaryID]binaryKind

type binaryID struct{ device, inode, changed int64 }

type binaryKind struct{ golang, stripped bool }

func (l processLister) list() link.ProcessList {
	all := link.ProcessList{Processes: []link.Process{}}
	text, _ := os.ReadFile("/proc/uptime")
	var uptime float64
	_, _ = fmt.Sscan(string(text), &uptime)
	pids, _ := process.PIDs()
	for _, pid := range pids {
		if len(all.Processes) == link.MaxProcesses {
			break
		}
		if p, ok := l.describe(pid, int64(uptime*100)); ok {
			all.Processes = append(all.Processes, p)
		}
	}
	return all
}

func procFile(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

// statusOf returns the fields of a process's status, by name.
func statusOf(pid int) map[string]string {
	text, _ := os.ReadFile(procFile(pid, "status"))
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}

// isUserProcess reports false for a thread, a zombie, and whatever the engine started: the guest, its relay and a sidecar.
func isUserProcess(pid int, status map[string]string) bool {
	return status["Tgid"] == strconv.Itoa(pid) && status["PPid"] != "0" && !strings.HasPrefix(status["State"], "Z")
}

var python = regexp.MustCompile(`^python[\d.]*$`)

func (l processLister) describe(pid int, now int64) (p link.Process, ok bool) {
	status := statusOf(pid)
	stat, exists := process.ReadStat(pid)
	line, _ := os.ReadFile(procFile(pid, "cmdline"))
	info, err := os.Stat(procFile(pid, "status"))
	argv := strings.Split(strings.TrimRight(string(line), "\x00"), "\x00")
	if err != nil || !exists || !isUserProcess(pid, status) || pid == os.Getpid() { // Leave out this command itself.
		return p, false
	}
	caught, _ := strconv.ParseUint(status["SigCgt"], 16, 64)
	p.PID, p.Command = pid, protocol.Clip(strings.ToValidUTF8(strings.Join(argv, " "), "?"), 500)
	p.Parent, _ = strconv.Atoi(status["PPid"])
	p.Forked = stat.Flags&forkNoExec != 0
	p.Settled = now-stat.StartTime >= settledTicks
	p.Traced = status["TracerPid"] != "0"
	p.CatchesUSR1 = caught&(1<<(syscall.SIGUSR1-1)) != 0
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		p.Sealed = int(owner.Uid) != os.Getuid()
	}
	binary := procFile(pid, "exe")
	name, err := os.Readlink(binary)
	if err != nil {
		binary, name = argv[0], argv[0]
	}
	name = filepath.Base(strings.TrimSuffix(name, " (deleted)"))
	switch {
	case name == "node" || name == "nodejs":
		p.Language = "node"
	case python.MatchString(name):
		p.Language = "python"
	case name != "carrel" && name != "dlv":
		if kind := l.kindOf(binary); kind.golang {
			p.Language, p.Stripped = "go", kind.stripped
		}
	}
	return p, true
}

func (l processLister) kindOf(path string) binaryKind {
	var stat syscall.Stat_t
	if syscall.Stat(path, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return binaryKind{}
	}
	id := binaryID{int64(stat.Dev), int64(stat.Ino), stat.Ctim.Nano()}
	if _, known := l[id]; !known {
		if len(l) >= link.MaxProcesses {
			clear(l)
		}
		l[id] = binaryKind{}
		if file, err := elf.Open(path); err == nil {
			l[id] = binaryKind{
				golang:   file.Section(".go.buildinfo") != nil,
				stripped: file.Section(".debug_info") == nil && file.Section(".zdebug_info") == nil,
			}
			_ = file.Close()
		}
	}
	return l[id]
}

// addDetails fills in the fields that are too costly to find for every process.
func addDetails(p *link.Process) {
	// Opening this file needs the same permission as attaching with ptrace.
	memory, err := os.Open(procFile(p.PID, "mem"))
	p.TracingBlocked = errors.Is(err, fs.ErrPermission)
	if err == nil {
		_ = memory.Close()
	}
	held := map[string]bool{}
	descriptors, _ := os.ReadDir(procFile(p.PID, "fd"))
	for _, fd := range descriptors {
		target, _ := os.Readlink(procFile(p.PID, "fd/"+fd.Name()))
		held[target] = true
	}
	const listening = "0A"
	table, _ := os.ReadFile("/proc/net/tcp")
	for line := range strings.Lines(string(table)) {
		row := strings.Fields(line)
		if len(row) > 9 && row[3] == listening && held["socket:["+row[9]+"]"] && len(p.Ports) < protocol.MaxPorts {
			_, hex, _ := strings.Cut(row[1], ":")
			port, _ := strconv.ParseUint(hex, 16, 16)
			p.Ports = append(p.Ports, int(port))
		}
	}
}
