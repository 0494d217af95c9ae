//go:build full

package securitytests

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	docker "github.com/docker/docker/client"
)

const (
	// smallImage is the one image of a private engine.
	smallImage = "carrel-small"
	// firstRemappedID is root's id on the host, where an engine remaps users.
	firstRemappedID = 500_000
)

// privateEngine is a dockerd of one test's own, which it may stop and kill.
type privateEngine struct {
	t         *testing.T
	dir, host string
	api       *docker.Client
	exited    chan struct{}
	log       syncBuffer
}

// newEngine starts an engine with these additions to its daemon.json. It may
// remap users to "daemon".
func newEngine(t *testing.T, additions map[string]any) *privateEngine {
	t.Helper()
	// The test's own folder has too long a name for containerd's sockets.
	dir := must(os.MkdirTemp("", "carrel"))(t)
	t.Cleanup(func() { asRoot(t, "rm", "-rf", "--one-file-system", dir) })
	check(t, os.Chmod(dir, 0o711))
	e := &privateEngine{t: t, dir: dir, host: "unix://" + dir + "/docker.sock"}
	settings := map[string]any{
		"hosts": []string{e.host}, "group": strconv.Itoa(os.Getgid()),
		"data-root": dir + "/data", "exec-root": dir + "/exec", "pidfile": dir + "/pid",
		"bridge": "none", "iptables": false, "ip6tables": false, "ip-forward": false, "ip-masq": false,
	}
	maps.Copy(settings, additions)
	check(t, os.WriteFile(dir+"/daemon.json", must(json.Marshal(settings))(t), 0o644))
	check(t, os.WriteFile(dir+"/subid", fmt.Appendf(nil, "daemon:%d:65536\n", firstRemappedID), 0o644))
	e.api = must(docker.NewClientWithOpts(docker.WithHost(e.host), docker.WithAPIVersionNegotiation()))(t)
	t.Cleanup(e.close)
	e.start()
	e.loadImage()
	return e
}

// start gives the engine mounts and a network of its own, so that it changes
// neither for the machine.
func (e *privateEngine) start() {
	e.t.Helper()
	const script = `PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
		mount --bind "$1/subid" /etc/subuid
		mount --bind "$1/subid" /etc/subgid
		exec dockerd --config-file "$1/daemon.json" --containerd-namespace "${1##*/}" --containerd-plugins-namespace "${1##*/}-plugins"`
	cmd := rootCommand("unshare", "--mount", "--net", "sh", "-ec", script, "sh", e.dir)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=" + os.Getenv("PATH")}, &e.log, &e.log
	check(e.t, cmd.Start())
	exited := make(chan struct{})
	e.exited = exited
	go func() {
		defer close(exited)
		_ = cmd.Wait()
	}()
	eventually(e.t, "the private engine", func() bool {
		if isClosed(exited) {
			e.t.Fatalf("the private engine ended:\n%s", &e.log)
		}
		_, err := e.api.Info(testCtx(e.t))
		return err == nil
	})
}

func (e *privateEngine) stop() {
	e.t.Helper()
	asRoot(e.t, "kill", strings.TrimSpace(string(must(os.ReadFile(e.dir+"/pid"))(e.t))))
	eventually(e.t, "the private engine to end", func() bool { return isClosed(e.exited) })
}

// close leaves no container, not even one that would outlive the engine.
func (e *privateEngine) close() {
	defer e.api.Close()
	if e.exited == nil || isClosed(e.exited) {
		return
	}
	left, _ := e.api.ContainerList(context.Background(), container.ListOptions{All: true})
	for _, found := range left {
		_ = e.api.ContainerRemove(context.Background(), found.ID, container.RemoveOptions{Force: true})
	}
	e.stop()
}

// loadImage copies a few programs out of the default image, all of which would
// take a minute to load.
func (e *privateEngine) loadImage() {
	e.t.Helper()
	const pack = `programs=$(cd /usr/bin; realpath -s sh dash bash cat curl env grep head id perl sleep touch uname)
		perl=$(echo /usr/lib/*/perl-base)
		libraries=$(ldd $programs | grep -o '/[^ :]* (' | tr -d ' (' | sed 's,^/lib,/usr/lib,' | sort -u)
		{ tar -c /bin /lib* /etc --ignore-failed-read >/tmp/links.tar; tar -rhf /tmp/links.tar $programs $perl $libraries; } 2>/dev/null
		cat /tmp/links.tar`
	cmd := exec.CommandContext(testCtx(e.t), "docker", "--host", requiredEnv(e.t, "DOCKER_HOST"),
		"run", "--rm", "--network=none", "carrel-sandbox", "bash", "-ec", pack)
	archive := must(cmd.StdoutPipe())(e.t)
	check(e.t, cmd.Start())
	progress := must(e.api.ImageImport(testCtx(e.t), image.ImportSource{Source: archive, SourceName: "-"},
		smallImage, image.ImportOptions{}))(e.t)
	defer progress.Close()
	eventually(e.t, "the small image", func() bool {
		_, err := e.api.ImageInspect(testCtx(e.t), smallImage)
		return err == nil
	})
	check(e.t, cmd.Wait())
}

// settings put an installation on this engine.
func (e *privateEngine) settings(more ...string) []string {
	return append([]string{"DOCKER_HOST=" + e.host, "CARREL_SANDBOX_IMAGE=" + smallImage}, more...)
}
