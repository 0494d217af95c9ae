package spec

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
)

func example() (Policy, Params) {
	return Policy{DataDir: "/data", Image: "image", UID: 1000, GID: 1000, MaxMemory: 64 << 30, CPUs: 1.5, CPUShares: 512, PIDs: 512},
		Params{
			Role: role.Sandbox, ID: "sandbox000000001", ProjectID: "project000000001", Workspace: "/code",
			Link: LinkBySocket, Guest: GuestHash(nil), Memory: 1 << 30,
		}
}

func TestTmpfsStaysUnderHalfTheMemory(t *testing.T) {
	caps := regexp.MustCompile(`^rw,nosuid,nodev,.*,size=([1-9]\d*),nr_inodes=([1-9]\d*)$`)
	policy, params := example()
	for _, policy.EphemeralHome = range []bool{false, true} {
		for params.Memory = MinMemory; params.Memory <= policy.MaxMemory; params.Memory = params.Memory*3/2 + 1 {
			req, err := policy.Build(params)
			if err != nil {
				t.Fatal(err)
			}
			var total int64
			for target, options := range req.HostConfig.Tmpfs {
				match := caps.FindStringSubmatch(options)
				if match == nil {
					t.Fatalf("%s is not capped: %s", target, options)
				}
				size, _ := strconv.ParseInt(match[1], 10, 64)
				inodes, _ := strconv.ParseInt(match[2], 10, 64)
				total += size + inodes<<10
			}
			if total == 0 || total >= params.Memory/2 {
				t.Errorf("%d of %d bytes can be tmpfs", total, params.Memory)
			}
		}
	}
}

func TestTheOperatorsSettingsReachTheSpec(t *testing.T) {
	policy, params := example()
	policy.Runtime, policy.AppArmorProfile, policy.SELinuxType = "runsc", "carrel", "carrel_t"
	policy.DiskIO = DiskIO{Device: "/dev/vda", Write: 5}
	req, err := policy.Build(params)
	if err != nil {
		t.Fatal(err)
	}
	host := req.HostConfig
	if !slices.Equal(host.SecurityOpt, []string{"no-new-privileges", "apparmor=carrel", "label=type:carrel_t"}) ||
		host.Runtime != "runsc" || host.CPUQuota != 150_000 ||
		host.BlkioDeviceReadBps != nil || host.BlkioDeviceWriteBps[0].String() != "/dev/vda:5" {
		t.Errorf("got %+v", host)
	}
	if got := ParamsOf(req.Labels, host.Memory); got != params {
		t.Errorf("read back %+v", got)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	for _, c := range []struct {
		want   string
		change func(*Policy, *Params)
	}{
		{"data_dir", func(p *Policy, _ *Params) { p.DataDir = "data" }},
		{"data_dir", func(p *Policy, _ *Params) { p.DataDir = "/" }},
		{"sandbox.image", func(p *Policy, _ *Params) { p.Image = "" }},
		{"sandbox.uid", func(p *Policy, _ *Params) { p.UID = 0 }},
		{"sandbox.gid", func(p *Policy, _ *Params) { p.GID = 0 }},
		{"sandbox.max_memory", func(p *Policy, _ *Params) { p.MaxMemory = 0 }},
		{"sandbox.cpus", func(p *Policy, _ *Params) { p.CPUs = 0 }},
		{"sandbox.cpus", func(p *Policy, _ *Params) { p.CPUs = math.NaN() }},
		{"sandbox.cpu_shares", func(p *Policy, _ *Params) { p.CPUShares = 0 }},
		{"sandbox.pids", func(p *Policy, _ *Params) { p.PIDs = -1 }},
		{"negative", func(p *Policy, _ *Params) { p.DiskIO.Read = -1 }},
		{"block device", func(p *Policy, _ *Params) { p.DiskIO.Write = 1 }},
		{"confinement", func(p *Policy, _ *Params) { p.AppArmorProfile = "unconfined" }},
		{"memory must be", func(_ *Policy, c *Params) { c.Memory = MinMemory - 1 }},
		{"memory must be", func(p *Policy, c *Params) { c.Memory = p.MaxMemory + 1 }},
		{"ids are", func(_ *Policy, c *Params) { c.ID += "\n" }},
		{"absolute path", func(_ *Policy, c *Params) { c.Workspace = "code" }},
		{"absolute path", func(_ *Policy, c *Params) { c.Workspace = "/co\x00de" }},
		{"absolute path", func(_ *Policy, c *Params) { c.Workspace = "/co\xffde" }},
		{"socket or exec", func(_ *Policy, c *Params) { c.Link = "auto" }},
	} {
		policy, params := example()
		c.change(&policy, &params)
		err := policy.Validate()
		if err == nil {
			_, err = policy.Build(params)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
