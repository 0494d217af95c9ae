package docker

import (
	"strings"
	"testing"

	"github.com/docker/docker/api/types/system"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

func TestCheckHostFailsClosed(t *testing.T) {
	policy := spec.Policy{Runtime: "runsc", AppArmorProfile: "a", SELinuxType: "s", DiskIO: spec.DiskIO{Read: 1, Write: 1}}
	capable := func() system.Info {
		return system.Info{
			OSType: "linux", MemoryLimit: true, SwapLimit: true, PidsLimit: true, CPUCfsQuota: true, CPUCfsPeriod: true, CPUShares: true,
			SecurityOptions: []string{"name=seccomp,profile=builtin", "name=apparmor", "name=selinux"},
			Runtimes:        map[string]system.RuntimeWithStatus{"runsc": {}},
			Warnings:        []string{"WARNING: No blkio weight support"},
		}
	}
	if err := CheckHost(capable(), policy); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*system.Info){
		"Linux":          func(i *system.Info) { i.OSType = "windows" },
		"memory":         func(i *system.Info) { i.MemoryLimit = false },
		"swap":           func(i *system.Info) { i.SwapLimit = false },
		"processes":      func(i *system.Info) { i.PidsLimit = false },
		"processor time": func(i *system.Info) { i.CPUCfsQuota = false },
		"cpu cgroup":     func(i *system.Info) { i.CPUShares = false },
		"disk reads":     func(i *system.Info) { i.Warnings[0] = "WARNING: No io.max (rbps) support" },
		"disk writes":    func(i *system.Info) { i.Warnings[0] = "WARNING: No blkio throttle.write_bps_device support" },
		"no seccomp":     func(i *system.Info) { i.SecurityOptions[0] = "" },
		"seccomp":        func(i *system.Info) { i.SecurityOptions[0] = "name=seccomp,profile=unconfined" },
		"AppArmor":       func(i *system.Info) { i.SecurityOptions[1] = "" },
		"SELinux":        func(i *system.Info) { i.SecurityOptions[2] = "" },
		"runsc":          func(i *system.Info) { i.Runtimes = nil },
		"--ignore-cgroups": func(i *system.Info) {
			i.Runtimes["runsc"] = system.RuntimeWithStatus{Runtime: system.Runtime{Args: []string{"--network=none", "--ignore-cgroups"}}}
		},
		"rootless":     func(i *system.Info) { i.SecurityOptions = append(i.SecurityOptions, "name=rootless") },
		"remaps users": func(i *system.Info) { i.SecurityOptions = append(i.SecurityOptions, "name=userns") },
	} {
		info := capable()
		spoil(&info)
		if err := CheckHost(info, policy); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one problem, about %s", err, want)
		}
	}
}

func TestLinkFor(t *testing.T) {
	renamed := map[string]system.RuntimeWithStatus{"strict": {Runtime: system.Runtime{Path: "/usr/bin/runsc"}}}
	for _, c := range []struct {
		setting, goos, runtime string
		info                   system.Info
		want                   spec.Link
	}{
		{"auto", "linux", "", system.Info{DefaultRuntime: "runc", Runtimes: renamed}, spec.LinkBySocket},
		{"auto", "darwin", "", system.Info{}, spec.LinkByExec},
		{"auto", "linux", "", system.Info{OperatingSystem: "Docker Desktop"}, spec.LinkByExec},
		{"auto", "linux", "runsc", system.Info{}, spec.LinkByExec},
		{"auto", "linux", "", system.Info{DefaultRuntime: "strict", Runtimes: renamed}, spec.LinkByExec},
		{"socket", "darwin", "runsc", system.Info{}, spec.LinkBySocket},
		{"exec", "linux", "", system.Info{}, spec.LinkByExec},
	} {
		if got := LinkFor(c.setting, c.goos, c.info, spec.Policy{Runtime: c.runtime}); got != c.want {
			t.Errorf("%s on %s with %q: got %s, want %s", c.setting, c.goos, c.runtime, got, c.want)
		}
	}
}

func TestPolicyFor(t *testing.T) {
	got := PolicyFor(config.Config{DataDir: "/d", Sandbox: config.Sandbox{
		Image: "i", UID: 1, GID: 2, Memory: 3, MaxMemory: 4, CPUs: 5, CPUShares: 6, PIDs: 7, Home: "ephemeral",
		DiskIO: config.DiskIO{Device: "/v", Read: 8, Write: 9}, Runtime: "r", AppArmorProfile: "a", SELinuxType: "s",
	}})
	want := spec.Policy{
		DataDir: "/d", Image: "i", UID: 1, GID: 2, MaxMemory: 4, CPUs: 5, CPUShares: 6, PIDs: 7, EphemeralHome: true,
		DiskIO: spec.DiskIO{Device: "/v", Read: 8, Write: 9}, Runtime: "r", AppArmorProfile: "a", SELinuxType: "s",
	}
	if got != want {
		t.Errorf("got %+v", got)
	}
}
