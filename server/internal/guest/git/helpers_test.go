//go:build linux

package git

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/protocol"
)

// project is a new folder, with a home of its own, and the machine's real git.
type project struct {
	*Repo
	t   *testing.T
	dir string
	env []string
}

// newProject creates a project, and runs a script in it.
func newProject(t *testing.T, script string, env ...string) project {
	t.Parallel()
	p := project{t: t, dir: t.TempDir()}
	p.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "GIT_CONFIG_NOSYSTEM=1"}
	processes := process.NewTable(process.Options{}, func() {})
	t.Cleanup(processes.Close)
	p.Repo = New(Options{Processes: processes, Dir: p.dir, Env: slices.Concat(p.env, env)})
	p.sh(script)
	return p
}

// repository is the start of a script: it creates a repository and sets its author.
const repository = "git init -qb main; git config user.name Ada; git config user.email ada@example.com\n"

// sh runs a script, in which "save" commits everything.
func (p project) sh(script string) string {
	p.t.Helper()
	cmd := exec.Command("sh", "-ec", "save() { git add -A; git commit -qm saved; }\n"+script)
	cmd.Dir, cmd.Env = p.dir, p.env
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (p project) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p project) status() protocol.GitStatus {
	p.t.Helper()
	status, err := p.Status(p.t.Context())
	p.check(err)
	return status
}

// lists checks the conflicts, the staged and the unstaged, written as "kind path<from, … | … | …".
func (p project) lists(want string) protocol.GitStatus {
	p.t.Helper()
	status := p.status()
	var lists []string
	for _, list := range []protocol.GitList{status.Conflicts, status.Staged, status.Unstaged} {
		var changes []string
		for _, c := range list.Changes {
			changes = append(changes, strings.TrimSuffix(fmt.Sprintf("%s%s %s<%s", c.Kind, c.Conflict, c.Path, c.From), "<"))
		}
		lists = append(lists, strings.Join(changes, ", "))
	}
	p.equal(strings.TrimSpace(strings.Join(lists, " | ")), want)
	return status
}

// seen returns the current stamps of the unstaged changes at paths, or of all unstaged changes.
func (p project) seen(paths ...string) (seen []protocol.GitSeen) {
	p.t.Helper()
	for _, c := range p.status().Unstaged.Changes {
		if paths == nil || slices.Contains(paths, c.Path) {
			seen = append(seen, protocol.GitSeen{Path: c.Path, Stamp: c.Stamp})
		}
	}
	return seen
}

func (p project) equal(got, want any) {
	p.t.Helper()
	if got != want {
		p.t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func (p project) refused(err error, code protocol.Code, text string) {
	p.t.Helper()
	if refusal, ok := errors.AsType[*protocol.Error](err); !ok || refusal.Code != code || !strings.Contains(refusal.Message, text) {
		p.t.Errorf("got %#v, want %s with %q", err, code, text)
	}
}

func paths(paths ...string) protocol.GitPaths { return protocol.GitPaths{Paths: paths} }

var all = protocol.GitPaths{All: true}
