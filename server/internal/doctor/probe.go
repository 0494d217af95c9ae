package doctor

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/sandbox/spec"
)

//go:embed probe.sh
var probeScript string

const maxProbeOutput = 64 << 10

// sighting is what probe.sh printed, by name.
type sighting map[string]string

// probe runs probe.sh in a container made from the sandbox's own spec, less
// its mounts.
func probe(ctx context.Context, docker *client.Client, policy spec.Policy, host spec.Host, memory config.Size) (sighting, error) {
	const id = "doctor0000000000"
	request, err := policy.Build(spec.Params{
		Role: spec.Sandbox, ID: id, ProjectID: id, Workspace: spec.ProjectDir(policy.DataDir, id),
		Link: spec.LinkByExec, Guest: spec.GuestHash(nil), Memory: int64(memory),
	})
	if err != nil {
		return nil, err
	}
	host.Fit(request)
	request.Entrypoint = []string{"sh", "-c", probeScript}
	request.Labels = nil
	request.HostConfig.Mounts = nil
	created, err := docker.ContainerCreate(ctx, request.Config, request.HostConfig, nil, nil, "")
	if err != nil {
		return nil, err
	}
	output, err := runToEnd(ctx, docker, created.ID)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	removeErr := docker.ContainerRemove(ctx, created.ID, container.RemoveOptions{Force: true, RemoveVolumes: true})
	return readSighting(output), errors.Join(err, removeErr)
}

func runToEnd(ctx context.Context, docker *client.Client, id string) (string, error) {
	if err := docker.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return "", err
	}
	var status int64
	ended, failed := docker.ContainerWait(ctx, id, container.WaitConditionNotRunning)
	select {
	case result := <-ended:
		status = result.StatusCode
	case err := <-failed:
		return "", err
	}
	logs, err := docker.ContainerLogs(ctx, id, container.LogsOptions{ShowStdout: true, ShowStderr: true})
	if err != nil {
		return "", err
	}
	defer logs.Close()
	var stdout, stderr strings.Builder
	if _, err := stdcopy.StdCopy(&stdout, &stderr, io.LimitReader(logs, maxProbeOutput)); err != nil {
		return "", err
	}
	if status != 0 {
		return "", fmt.Errorf("it ended with status %d: %.200s", status, stderr.String())
	}
	return stdout.String(), nil
}

func readSighting(output string) sighting {
	seen := sighting{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		seen[name] = value
	}
	// The two versions of cgroups say the same things in other ways.
	if quota, period, v2 := strings.Cut(seen["quota"], " "); v2 {
		seen["quota"], seen["period"] = quota, period
	}
	if both, v1 := seen["memory+swap"]; v1 && both == seen["memory"] {
		seen["swap"] = "0"
	} else if v1 {
		seen["swap"] = both + " with memory"
	}
	return seen
}
