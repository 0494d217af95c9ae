package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/system"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

// protections compares what was asked for with what was seen of a container.
func protections(configured config.Sandbox, info system.Info, host spec.Host, both views) []Check {
	runtime := cmp.Or(configured.Runtime, info.DefaultRuntime)
	seen, outside := observations{}, observations{}
	maps.Copy(seen, both.inside)
	sharedKernel := sharesKernel(runtime, info, seen["kernel"])
	if !sharedKernel {
		outside = both.outside
		maps.Copy(seen, outside)
	}
	period, _ := strconv.ParseFloat(seen["period"], 64) // a missing one fails the comparison below

	var checks []Check
	for _, p := range []struct {
		name, key string
		want      any
		detail    string
	}{
		{"user", "Uid", configured.UID, fmt.Sprintf("sandboxes run as uid %d", configured.UID)},
		{"capabilities", "CapEff", "0000000000000000", "none in effect"},
		{"privileges", "NoNewPrivs", 1, "no program can gain any"},
		{"seccomp", "Seccomp", 2, "system calls are filtered"},
		{"root", "root", "ro", "the image is read-only"},
		{"network", "routes", 0, "no route leads out"},
		{"memory", "memory", int64(configured.Memory), "limited to " + configured.Memory.String()},
		{"swap", "swap", 0, "none"},
		{"pids", "pids", configured.PIDs, fmt.Sprintf("limited to %d processes and threads", configured.PIDs)},
		{"cpu", "quota", int64(math.Round(configured.CPUs * period)), fmt.Sprintf("limited to %g cores", configured.CPUs)},
	} {
		got, want := seen[p.key], fmt.Sprint(p.want)
		_, byHost := outside[p.key]
		observer := "a container"
		if byHost {
			observer = "the host"
		}
		mismatch := fmt.Sprintf("%s saw %s=%.40q, and should see %s", observer, p.key, got, want)
		switch {
		case got == want && byHost:
			checks = append(checks, ok(p.name, p.detail+", as the host sees "+runtime+" itself"))
		case got == want:
			checks = append(checks, ok(p.name, p.detail))
		case got == "" || !sharedKernel && !byHost:
			checks = append(checks, warn(p.name, "not confirmed: "+mismatch,
				"run this on the engine's own machine, outside any container; the engine says that it applies"))
		default:
			checks = append(checks, fail(p.name, "not in force: "+mismatch,
				`look at the warnings of "docker info" and at the runtime's arguments, and upgrade both`))
		}
	}
	checks = append(checks, checkLabel(configured, info, seen["label"]),
		checkUserns(host, seen["uid_map"], sharedKernel), checkRuntime(runtime, sharedKernel))
	if !sharedKernel && configured.PIDs < recommendedPIDs {
		checks = append(checks, warn("headroom",
			fmt.Sprintf("%s's own threads count towards sandbox.pids, and reaching it ends the whole sandbox; "+
				"on gVisor's older ptrace platform, %d hold only about %d programs",
				runtime, configured.PIDs, configured.PIDs/threadsPerProgram),
			fmt.Sprintf("set sandbox.pids to %d or more", recommendedPIDs)))
	}
	return checks
}

// On its ptrace platform, gVisor takes about threadsPerProgram of the host's
// threads for each program.
const (
	threadsPerProgram = 15
	recommendedPIDs   = 4096
)

// sharesKernel reports whether containers run on the host's kernel. It compares the kernel version that a
// container saw, since a runtime can have any name. It falls back on the runtime's name if a version is unknown.
func sharesKernel(runtime string, info system.Info, version string) bool {
	if version == "" || info.KernelVersion == "" {
		return strings.Contains(runtime, "runc") || strings.Contains(runtime, "crun")
	}
	return strings.Contains(version, " "+info.KernelVersion+" ")
}

// checkLabel judges the AppArmor or SELinux label that the container ran under.
func checkLabel(configured config.Sandbox, info system.Info, label string) Check {
	const name = "apparmor/selinux"
	profile, enforcing := strings.CutSuffix(label, " (enforce)")
	selinuxType := ""
	if parts := strings.Split(label, ":"); len(parts) >= 4 && slices.Contains(info.SecurityOptions, "name=selinux") {
		selinuxType = parts[2]
	}
	switch {
	case configured.AppArmorProfile != "" && (!enforcing || profile != configured.AppArmorProfile):
		return fail(name,
			fmt.Sprintf("the AppArmor profile %s was asked for, and a container ran under %.80q", configured.AppArmorProfile, label),
			"load the profile in enforce mode, with apparmor_parser")
	case configured.SELinuxType != "" && selinuxType != configured.SELinuxType:
		return fail(name, fmt.Sprintf("the SELinux type %s was asked for, and a container ran under %.80q", configured.SELinuxType, label),
			"install the policy that defines the type")
	case enforcing:
		return ok(name, "AppArmor enforces the profile "+profile)
	case selinuxType != "":
		return ok(name, "SELinux labels sandboxes "+selinuxType+`; "getenforce" says whether it enforces`)
	}
	return warn(name, "neither confines sandboxes",
		"for one more layer, use a host that has AppArmor, or start Docker with --selinux-enabled")
}

// checkUserns compares what the engine says with the first line of the container's uid map: an id inside, the same
// id on the host, and a count.
func checkUserns(host spec.Host, uidMap string, sharedKernel bool) Check {
	const name = "userns"
	owner := fmt.Sprintf("%d:%d", host.UID, host.GID)
	switch ids := strings.Fields(uidMap); {
	case !host.Remapped:
		return ok(name, "not remapped: a sandbox's files belong to the host's "+owner)
	case len(ids) != 3 || !sharedKernel:
		return warn(name, "not confirmed: the engine says that it remaps users, and that a project must belong to "+owner,
			"check who owns a file that a sandbox writes")
	case ids[0] == ids[1]:
		return fail(name, "not in force: the engine says that it remaps users, and a container's ids are the host's",
			"use a runtime that applies userns-remap")
	}
	return ok(name, "remapped: on the host, a project must belong to "+owner)
}

func checkRuntime(runtime string, sharedKernel bool) Check {
	switch {
	case !sharedKernel:
		return ok("runtime", runtime+": sandboxes have a kernel of their own; "+
			"a sandbox that reaches its memory or process limit is restarted whole")
	case strings.Contains(runtime, "runsc") || strings.Contains(runtime, "gvisor"):
		return fail("runtime", runtime+" is named for gVisor, and a container saw the host's own kernel",
			"correct its path under runtimes in daemon.json")
	}
	return ok("runtime", runtime+": sandboxes share the host's kernel; with gVisor as sandbox.runtime they would not")
}
