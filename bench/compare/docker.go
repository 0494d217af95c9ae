package main

import (
	"crypto/rand"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/bench/testserver"
)

const image = "carrel-sandbox:latest"

func docker(t *measurement, args ...string) string {
	return testserver.Output(t, exec.Command("docker", args...))
}

// dockerRun gives the arguments that run a peer in the sandbox's image, on Carrel's project.
// The containers that they make are removed with the measurement.
func dockerRun(t *measurement, c *testserver.Carrel, options []string, command ...string) []string {
	label := "carrel-bench=" + rand.Text()
	t.Cleanup(func() {
		if left := strings.Fields(docker(t, "ps", "--all", "--quiet", "--filter", "label="+label)); len(left) > 0 {
			// This fails for one that is removing itself.
			_ = exec.Command("docker", append([]string{"rm", "--force"}, left...)...).Run()
		}
	})
	return slices.Concat([]string{"run", "--rm", "--label", label, "--volume", c.Project + ":/workspace"},
		options, []string{image}, command)
}

// startContainer leaves a command running, and returns its container's id.
func startContainer(t *measurement, c *testserver.Carrel, options []string, command ...string) string {
	return docker(t, dockerRun(t, c, append(options, "--detach"), command...)...)
}

// initPIDs returns the first process of each container, as the host numbers it.
func initPIDs(t *measurement, containers ...string) (pids []int) {
	for pid := range strings.FieldsSeq(docker(t, append([]string{"inspect", "--format={{.State.Pid}}"}, containers...)...)) {
		pids = append(pids, testserver.Must(strconv.Atoi(pid))(t))
	}
	return pids
}

// containersOf lists the running containers of one Carrel, including spares.
func containersOf(t *measurement, c *testserver.Carrel) (ids []string) {
	for line := range strings.Lines(docker(t, "ps", "--no-trunc", "--format={{.ID}} {{.Mounts}}")) {
		if id, mounts, _ := strings.Cut(line, " "); strings.Contains(mounts, c.DataDir+"/") {
			ids = append(ids, id)
		}
	}
	return ids
}
