// Package bench measures the built binary, named by CARREL_BIN, beside its peers.
package bench

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/client"
)

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// carrel is "carrel up" on an empty project, with a bare environment.
type carrel struct {
	*client.Client
	b       *testing.B
	env     []string
	session string
	conn    *client.Conn
}

func up(b *testing.B, settings ...string) *carrel {
	root := b.TempDir()
	project := filepath.Join(root, "project")
	check(b, os.Mkdir(project, 0o755))
	if os.Getuid() == 0 {
		check(b, os.Chown(project, 1000, 1000))
	}
	cmd := exec.Command(os.Getenv("CARREL_BIN"), "up", project, "--json", "--listen", "127.0.0.1:0", "--data-dir", filepath.Join(root, "data"))
	cmd.Env = append(settings, "HOME="+filepath.Join(root, "home"), "DOCKER_HOST="+os.Getenv("DOCKER_HOST"), "CARREL_EGRESS_PRESETS=none")
	out, err := cmd.StdoutPipe()
	check(b, err)
	check(b, cmd.Start())
	b.Cleanup(func() { _, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait() })
	var ready struct {
		URL, Session string
		Token        string `json:"api_token"`
	}
	check(b, json.NewDecoder(out).Decode(&ready))
	c := &carrel{b: b, env: cmd.Env, session: ready.Session}
	c.Client, err = client.New(ready.URL, ready.Token)
	check(b, err)
	c.conn, err = c.Connect(b.Context(), c.session)
	check(b, err)
	return c
}

// cli runs one of the operator's commands.
func (c *carrel) cli(args ...string) {
	c.b.Helper()
	cmd := exec.Command(os.Getenv("CARREL_BIN"), args...)
	cmd.Env = c.env
	if out, err := cmd.CombinedOutput(); err != nil {
		c.b.Fatalf("carrel %q: %s", args, out)
	}
}

// sh runs a script in the sandbox, and returns what it printed.
func (c *carrel) sh(script string) string {
	c.b.Helper()
	var out, errors strings.Builder
	result, err := c.conn.Exec(c.b.Context(), client.Command{Argv: []string{"bash", "-ec", script}, Stdout: &out, Stderr: &errors})
	if check(c.b, err); result.ExitCode != 0 {
		c.b.Fatalf("%s: %s", script, &errors)
	}
	return strings.TrimSpace(out.String())
}

// median is in milliseconds.
func median(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
}
