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

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	watchInterval = 50 * time.Millisecond
	// settling is in the kernel's ticks, of 10 ms.
	settling = 200
	// forkNoExec is the kernel's PF_FORKNOEXEC.
	forkNoExec = 0x40
)

func printCensus(only []string) error {
	all := census{}.take()
	if len(only) > 0 {
		all.Processes = slices.DeleteFunc(all.Processes, func(p link.Process) bool { return strconv.Itoa(p.PID) != only[0] })
		for i := range all.Processes {
			examine(&all.Processes[i])
		}
	}
	return json.NewEncoder(os.Stdout).Encode(all)
}

func watchCensus() error {
	var last []byte
	for known := (census{}); ; time.Sleep(watchInterval) {
		now, err := json.Marshal(known.take())
		if err == nil && !bytes.Equal(now, last) {
			_, err = fmt.Printf("%s\n", now)
		}
		if last = now; err != nil {
			return err
		}
	}
}

// census remembers the binaries that it has looked into.
type census map[binaryID]binaryKind

type binaryID struct{ device, inode, changed int64 }

type binaryKind struct{ golang, stripped bool }

func (c census) take() link.ProcessList {
	all := link.ProcessList{Processes: []link.Process{}}
	text, _ := os.ReadFile("/proc/uptime")
	var uptime float64
	_, _ = fmt.Sscan(string(text), &uptime)
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && len(all.Processes) < link.MaxProcesses {
			if p, ok := c.describe(pid, int64(uptime*100)); ok {
				all.Processes = append(all.Processes, p)
			}
		}
	}
	slices.SortFunc(all.Processes, func(a, b link.Process) int { return a.PID - b.PID })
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

// isUsers is false of a thread, and of all that the engine started: the guest, its relay and a sidecar.
func isUsers(pid int, status map[string]string) bool {
	return status["Tgid"] == strconv.Itoa(pid) && status["PPid"] != "0" && !strings.HasPrefix(status["State"], "Z")
}

var python = regexp.MustCompile(`^python[\d.]*$`)

func (c census) describe(pid int, now int64) (p link.Process, ok bool) {
	status := statusOf(pid)
	stat, _ := os.ReadFile(procFile(pid, "stat"))
	line, _ := os.ReadFile(procFile(pid, "cmdline"))
	info, err := os.Stat(procFile(pid, "status"))
	// These start at the third, after a name that may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	argv := strings.Split(strings.TrimRight(string(line), "\x00"), "\x00")
	if err != nil || len(fields) < 20 || !isUsers(pid, status) || pid == os.Getpid() {
		return p, false
	}
	flags, _ := strconv.ParseUint(fields[6], 10, 64)
	started, _ := strconv.ParseInt(fields[19], 10, 64)
	caught, _ := strconv.ParseUint(status["SigCgt"], 16, 64)
	p.PID, p.Command = pid, protocol.Clip(strings.ToValidUTF8(strings.Join(argv, " "), "?"), 500)
	p.Parent, _ = strconv.Atoi(status["PPid"])
	p.Forked, p.Settled, p.Traced = flags&forkNoExec != 0, now-started >= settling, status["TracerPid"] != "0"
	p.CatchesUSR1 = caught&(1<<(syscall.SIGUSR1-1)) != 0
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		p.Sealed = int(owner.Uid) != os.Getuid()
	}
	binary := procFile(pid, "exe")
	name, err := os.Readlink(binary)
	if err != nil {
		binary, name = argv[0], argv[0]
	}
	switch name = filepath.Base(strings.TrimSuffix(name, " (deleted)")); {
	case name == "node" || name == "nodejs":
		p.Language = "node"
	case python.MatchString(name):
		p.Language = "python"
	case name != "carrel" && name != "dlv":
		if kind := c.kindOf(binary); kind.golang {
			p.Language, p.Stripped = "go", kind.stripped
		}
	}
	return p, true
}

func (c census) kindOf(path string) binaryKind {
	var stat syscall.Stat_t
	if syscall.Stat(path, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return binaryKind{}
	}
	id := binaryID{int64(stat.Dev), int64(stat.Ino), stat.Ctim.Nano()}
	if _, known := c[id]; !known {
		if len(c) >= link.MaxProcesses {
			clear(c)
		}
		c[id] = binaryKind{}
		if file, err := elf.Open(path); err == nil {
			c[id] = binaryKind{file.Section(".go.buildinfo") != nil, file.Section(".debug_info") == nil && file.Section(".zdebug_info") == nil}
			_ = file.Close()
		}
	}
	return c[id]
}

// examine adds what is too dear to find for every process.
func examine(p *link.Process) {
	// Opening this takes the same leave as attaching.
	memory, err := os.Open(procFile(p.PID, "mem"))
	if p.TracingBlocked = errors.Is(err, fs.ErrPermission); err == nil {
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
		if row := strings.Fields(line); len(row) > 9 && row[3] == listening && held["socket:["+row[9]+"]"] && len(p.Ports) < protocol.MaxPorts {
			_, hex, _ := strings.Cut(row[1], ":")
			port, _ := strconv.ParseUint(hex, 16, 16)
			p.Ports = append(p.Ports, int(port))
		}
	}
}
