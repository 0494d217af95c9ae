package doctor

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
)

//go:embed probe.sh
var probeScript string

const maxProbeOutput = 64 << 10

// observations holds the values that probe.sh printed, by name.
type observations map[string]string

// views is one container, as it saw itself and as the host saw it.
type views struct{ inside, outside observations }

// probe runs probe.sh in a container made from the sandbox's own spec, without its mounts.
func probe(ctx context.Context, docker *client.Client, policy spec.Policy, host spec.Host, memory config.Size) (views, error) {
	const id = "doctor0000000000"
	request, err := policy.Build(spec.Params{
		Role: role.Sandbox, ID: id, ProjectID: id, Workspace: spec.ProjectDir(policy.DataDir, id),
		Link: spec.LinkByExec, Guest: spec.GuestHash(nil), Memory: int64(memory),
	})
	if err != nil {
		return views{}, err
	}
	host.Fit(request)
	request.Entrypoint = []string{"sh", "-c", probeScript}
	request.OpenStdin, request.StdinOnce = true, true
	request.Labels = nil
	request.HostConfig.Mounts = nil
	created, err := docker.ContainerCreate(ctx, request.Config, request.HostConfig, nil, nil, "")
	if err != nil {
		return views{}, err
	}
	seen, err := observe(ctx, docker, created.ID)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	removeErr := docker.ContainerRemove(ctx, created.ID, container.RemoveOptions{Force: true, RemoveVolumes: true})
	return seen, errors.Join(err, removeErr)
}

// observe starts the container and inspects it from inside and from the host. The container exits by itself when
// its input closes, even if the doctor is killed.
func observe(ctx context.Context, docker *client.Client, id string) (views, error) {
	stream, err := docker.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return views{}, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	if err := docker.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return views{}, err
	}
	var stdout untilEnd
	var stderr strings.Builder
	if _, err := stdcopy.StdCopy(&stdout, &stderr, io.LimitReader(stream.Reader, maxProbeOutput)); !errors.Is(err, errEnd) {
		return views{}, cmp.Or(ctx.Err(), err, fmt.Errorf("it did not finish its report: %.200s", stderr.String()))
	}
	running, err := docker.ContainerInspect(ctx, id)
	if err != nil {
		return views{}, err
	}
	if running.ContainerJSONBase == nil || running.State == nil {
		return views{}, errors.New("the Docker engine reported no state for it")
	}
	return views{parseObservations(stdout.String()), fromOutside(os.DirFS("/"), running.State.Pid, id)}, nil
}

var errEnd = errors.New("the report has ended")

// untilEnd collects output, and fails with errEnd at probe.sh's last line.
type untilEnd struct{ strings.Builder }

func (u *untilEnd) Write(p []byte) (int, error) {
	u.Builder.Write(p)
	if strings.HasSuffix(u.String(), "\nend\n") {
		return len(p), errEnd
	}
	return len(p), nil
}

func parseObservations(output string) observations {
	seen := observations{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		seen[name] = value
	}
	// Convert the values of cgroup v1 and v2 to one form.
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
