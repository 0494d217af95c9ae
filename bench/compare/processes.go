package main

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/bench/testserver"
)

// process holds only figures that any user may read. A guest's smaps, which would give
// its proportional share of memory, are for root alone.
type process struct {
	program
	parent int
	// private and mapped are its resident memory in MiB: its own, and that of files.
	private, mapped float64
	cpu             time.Duration
}

// program tells the server from the guest, which has the same name.
type program struct {
	name      string
	contained bool
}

// processes are keyed by pid.
type processes map[int]process

func allProcesses(t *measurement) processes {
	all := processes{}
	for _, entry := range testserver.Must(os.ReadDir("/proc"))(t) {
		pid, notPID := strconv.Atoi(entry.Name())
		content, gone := os.ReadFile("/proc/" + entry.Name() + "/status")
		// This is clock_getcpuclockid. The ticks in /proc are too coarse to add up over hundreds of idle processes.
		var cpu unix.Timespec
		if notPID != nil || gone != nil || unix.ClockGettime(int32(^pid<<3|2), &cpu) != nil {
			continue
		}
		status := string(content)
		parent, _ := strconv.Atoi(field(status, "PPid"))
		runs := program{field(status, "Name"), len(strings.Fields(field(status, "NSpid"))) > 1}
		all[pid] = process{
			program: runs, parent: parent, cpu: time.Duration(cpu.Nano()),
			private: mebibytes(status, "RssAnon") + mebibytes(status, "RssShmem"), mapped: mebibytes(status, "RssFile"),
		}
	}
	return all
}

// under returns some processes with all their descendants.
func (all processes) under(t *measurement, roots ...int) processes {
	found := processes{}
	for pid, p := range all {
		for above := pid; above != 0; above = all[above].parent {
			if slices.Contains(roots, above) {
				found[pid] = p
			}
		}
	}
	if len(found) < len(roots) {
		t.Fatalf("the containers' processes are not visible: the engine must run on this machine's kernel")
	}
	return found
}

// engine returns Docker's own processes.
func (all processes) engine() processes {
	found := processes{}
	for pid, p := range all {
		if p.name == "dockerd" || strings.HasPrefix(p.name, "containerd") {
			found[pid] = p
		}
	}
	return found
}

// memory is in MiB. The processes of one program share its files, so those count once.
func (all processes) memory() (total float64) {
	mapped := map[program]float64{}
	for _, p := range all {
		total += p.private
		mapped[p.program] = max(mapped[p.program], p.mapped)
	}
	for _, size := range mapped {
		total += size
	}
	return total
}

// cpuSince is the processor time that the processes have used since an earlier snapshot.
func (all processes) cpuSince(before processes) (total time.Duration) {
	for pid, p := range all {
		total += p.cpu - before[pid].cpu
	}
	return total
}
