package testserver

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/carrel-dev/carrel/server/client"
)

// Carrel is "carrel up" on an empty project, with a bare environment.
type Carrel struct {
	*client.Client
	// Address is the server's host and port.
	Address string
	// Project and DataDir are folders.
	Project, DataDir string
	PID              int
	// SessionID is the session that "up" started, and Conn is connected to it.
	SessionID string
	Conn      *client.Conn

	t   T
	env []string
}

// Up starts Carrel until the measurement ends. Settings are NAME=value entries for the environment.
func Up(t T, settings ...string) *Carrel {
	root := Must(filepath.EvalSymlinks(t.TempDir()))(t)
	c := &Carrel{t: t, Project: filepath.Join(root, "project"), DataDir: filepath.Join(root, "data")}
	Check(t, os.Mkdir(c.Project, 0o755))
	if os.Getuid() == 0 {
		Check(t, os.Chown(c.Project, 1000, 1000))
	}
	c.env = append(settings, "HOME="+filepath.Join(root, "home"), "DOCKER_HOST="+os.Getenv("DOCKER_HOST"))
	cmd := c.command("up", c.Project, "--json", "--listen", "127.0.0.1:0", "--data-dir", c.DataDir)
	cmd.Stderr = os.Stderr
	out := Must(cmd.StdoutPipe())(t)
	Start(t, cmd)
	var ready struct {
		URL, Session string
		Token        string `json:"api_token"`
	}
	if err := json.NewDecoder(out).Decode(&ready); err != nil {
		t.Fatalf("carrel up did not start: %v", err)
	}
	c.Address, c.PID, c.SessionID = strings.TrimPrefix(ready.URL, "http://"), cmd.Process.Pid, ready.Session
	c.Client = Must(client.New(ready.URL, ready.Token))(t)
	c.Conn = Must(c.Connect(t.Context(), c.SessionID))(t)
	return c
}

func (c *Carrel) command(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Getenv("CARREL_BIN"), args...)
	cmd.Env = c.env
	return cmd
}

// CLI runs one of the operator's commands.
func (c *Carrel) CLI(args ...string) string {
	c.t.Helper()
	return Output(c.t, c.command(args...))
}

// Sh runs a script in the first session, and returns what it printed.
func (c *Carrel) Sh(script string) string {
	c.t.Helper()
	var out, errors strings.Builder
	result := Must(c.Conn.Exec(c.t.Context(), client.Command{Argv: []string{"bash", "-ec", script}, Stdout: &out, Stderr: &errors}))(c.t)
	if result.ExitCode != 0 {
		c.t.Fatalf("%s: %s", script, &errors)
	}
	return strings.TrimSpace(out.String())
}
