package doctor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/system"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/sandbox/spec"
)

// protections compares what was asked for with what a container saw.
func protections(asked config.Sandbox, info system.Info, host spec.Host, seen sighting) []Check {
	runtime := cmp.Or(asked.Runtime, info.DefaultRuntime)
	// Any other runtime may show a kernel of its own, and enforce from outside it.
	sharedKernel := strings.Contains(runtime, "runc") || strings.Contains(runtime, "crun")
	period, _ := strconv.ParseFloat(seen["period"], 64) // a missing one fails the comparison below

	var checks []Check
	for _, p := range []struct {
		name, key string
		want      any
		detail    string
	}{
		{"user", "Uid", asked.UID, fmt.Sprintf("sandboxes run as uid %d", asked.UID)},
		{"capabilities", "CapEff", "0000000000000000", "none in effect"},
		{"privileges", "NoNewPrivs", 1, "no program can gain any"},
		{"seccomp", "Seccomp", 2, "system calls are filtered"},
		{"root", "root", "ro", "the image is read-only"},
		{"network", "routes", 0, "no route leads out"},
		{"memory", "memory", int64(asked.Memory), "limited to " + asked.Memory.String()},
		{"swap", "swap", 0, "none"},
		{"pids", "pids", asked.PIDs, fmt.Sprintf("limited to %d processes and threads", asked.PIDs)},
		{"cpu", "quota", int64(math.Round(asked.CPUs * period)), fmt.Sprintf("limited to %g cores", asked.CPUs)},
	} {
		got, want := seen[p.key], fmt.Sprint(p.want)
		mismatch := fmt.Sprintf("a container saw %s=%.40q, and should see %s", p.key, got, want)
		switch {
		case got == want:
			checks = append(checks, ok(p.name, p.detail))
		case got == "" || !sharedKernel:
			checks = append(checks, warn(p.name, "not confirmed from inside: "+mismatch, "check it from the host; the engine says that it applies"))
		default:
			checks = append(checks, fail(p.name, "not in force: "+mismatch, `look at the warnings of "docker info", and upgrade the engine and its runtime`))
		}
	}
	return append(checks, checkLabel(asked, info, seen["label"]), checkUserns(host), checkRuntime(runtime, sharedKernel))
}

// checkLabel judges the AppArmor or SELinux label that the container ran under.
func checkLabel(asked config.Sandbox, info system.Info, label string) Check {
	const name = "apparmor/selinux"
	profile, enforcing := strings.CutSuffix(label, " (enforce)")
	selinuxType := ""
	if parts := strings.Split(label, ":"); len(parts) >= 4 && slices.Contains(info.SecurityOptions, "name=selinux") {
		selinuxType = parts[2]
	}
	switch {
	case asked.AppArmorProfile != "" && (!enforcing || profile != asked.AppArmorProfile):
		return fail(name, fmt.Sprintf("the AppArmor profile %s was asked for, and a container ran under %.80q", asked.AppArmorProfile, label),
			"load the profile in enforce mode, with apparmor_parser")
	case asked.SELinuxType != "" && selinuxType != asked.SELinuxType:
		return fail(name, fmt.Sprintf("the SELinux type %s was asked for, and a container ran under %.80q", asked.SELinuxType, label),
			"install the policy that defines the type")
	case enforcing:
		return ok(name, "AppArmor enforces the profile "+profile)
	case selinuxType != "":
		return ok(name, "SELinux labels sandboxes "+selinuxType+`; "getenforce" says whether it enforces`)
	}
	return warn(name, "neither confines sandboxes", "for one more layer, use a host that has AppArmor, or start Docker with --selinux-enabled")
}

func checkUserns(host spec.Host) Check {
	if host.Remapped {
		return ok("userns", fmt.Sprintf("remapped: on the host, a project must belong to %d:%d", host.UID, host.GID))
	}
	return ok("userns", fmt.Sprintf("not remapped: a sandbox's files belong to the host's %d:%d", host.UID, host.GID))
}

func checkRuntime(runtime string, sharedKernel bool) Check {
	if sharedKernel {
		return ok("runtime", runtime+": sandboxes share the host's kernel; with gVisor as sandbox.runtime they would not")
	}
	return ok("runtime", runtime)
}
