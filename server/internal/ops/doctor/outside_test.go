package doctor

import (
	"testing"
	"testing/fstest"

	"github.com/docker/docker/api/types/system"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

func machine(files map[string]string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return root
}

func TestARuntimeWithItsOwnKernelIsJudgedFromTheHost(t *testing.T) {
	root := machine(map[string]string{
		"proc/7/cmdline": "runsc-sandbox\x00boot\x00abc\x00",
		"proc/7/status":  "Uid:\t65534\nNoNewPrivs:\t1\nSeccomp:\t2\n",
		"proc/7/cgroup":  "0::/docker-abc.scope\n",
		"sys/fs/cgroup/docker-abc.scope/memory.max": "1073741824\n",
		"sys/fs/cgroup/docker-abc.scope/pids.max":   "max\n",
		"sys/fs/cgroup/docker-abc.scope/cpu.max":    "200000 100000\n",
	})
	configured, info := settings(t).Sandbox, system.Info{DefaultRuntime: "any", KernelVersion: "6.1.0"}
	judge := func(container string) []Check {
		inside := parseObservations("kernel=Linux version 4.4.0 #1\nSeccomp=0\n")
		return protections(configured, info, spec.Host{}, views{inside, fromOutside(root, 7, container)})
	}
	checks := judge("abc")
	for _, name := range []string{"memory", "cpu", "seccomp", "privileges"} {
		expect(t, name, OK, "as the host sees", checks...)
	}
	expect(t, "pids", Fail, `the host saw pids="max"`, checks...)
	expect(t, "swap", Warn, "not confirmed", checks...)
	expect(t, "runtime", OK, "of their own", checks...)
	expect(t, "headroom", Warn, "4096", checks...)

	// On another machine, the same number is some other process.
	for _, name := range []string{"memory", "cpu", "seccomp", "pids"} {
		expect(t, name, Warn, "not confirmed", judge("other")...)
	}
}

func TestWhatTheEngineClaimsIsHeldAgainstWhatAContainerSaw(t *testing.T) {
	judge := func(runtime, output string) []Check {
		return protections(settings(t).Sandbox, system.Info{DefaultRuntime: runtime, KernelVersion: "6.1.0"}, spec.Host{Remapped: true},
			views{inside: parseObservations("kernel=Linux version 6.1.0 #1\n" + output)})
	}
	expect(t, "runtime", Fail, "host's own kernel", judge("runsc", "")...)
	expect(t, "pids", Fail, "not in force", judge("nvidia", "pids=max")...)
	expect(t, "userns", OK, "remapped", judge("runc", "uid_map=0 100000 65536")...)
	expect(t, "userns", Fail, "not in force", judge("runc", "uid_map=0 0 4294967295")...)
	expect(t, "userns", Warn, "not confirmed", judge("runc", "")...)
}
