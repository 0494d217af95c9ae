//go:build linux

package usage

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBothVersionsOfCgroupsGiveTheSameNumbers(t *testing.T) {
	for version, files := range map[string]map[string]string{
		"v2": {
			"memory.events": "low 0\noom 9\noom_kill 2\noom_group_kill 5\n", "pids.events": "max 3\n",
			"cpu.stat": "usage_usec 1500\nuser_usec 1\n", "memory.current": "9000\n", "memory.stat": "file 5000\ninactive_file 2000\n",
		},
		"v1": {
			"memory/memory.oom_control": "oom_kill_disable 0\noom_kill 2\n", "pids/pids.events": "max 3\n",
			"cpuacct/cpuacct.usage": "1500000\n", "memory/memory.usage_in_bytes": "9000\n",
			"memory/memory.stat": "inactive_file 1\ntotal_inactive_file 2000\n",
		},
	} {
		c := Cgroup(t.TempDir())
		for name, text := range files {
			path := filepath.Join(string(c), name)
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		cpu, _ := c.read(cpuNanos)
		memory, _ := c.memory()
		if got, want := [4]int64{c.OOMKills(), c.PIDRefusals(), cpu, memory}, [4]int64{2, 3, 1_500_000, 7000}; got != want {
			t.Errorf("%s: got %v, want %v", version, got, want)
		}
	}
}

func TestWithNoCgroupUseIsUnknownAndNotZero(t *testing.T) {
	empty := t.TempDir()
	status := (&Meter{Cgroup: Cgroup(empty)}).read()
	if status.CPUPercent != nil || status.MemoryMiB != nil || status.Ports == nil {
		t.Errorf("got %+v", status)
	}
}

func FuzzParseNumber(f *testing.F) {
	f.Add("oom_kill_disable 1\nunder_oom 0\n")
	f.Add("oom_kill -1\noom_kill 99999999999999999999\n")
	f.Fuzz(func(t *testing.T, text string) {
		if n, found := parseNumber(text, "oom_kill"); n < 0 || found && !strings.Contains(text, "oom_kill ") {
			t.Errorf("read %d", n)
		}
		if n, _ := parseNumber("oom_kill 7\n"+text, "oom_kill"); n != 7 {
			t.Errorf("read %d, not 7", n)
		}
	})
}
