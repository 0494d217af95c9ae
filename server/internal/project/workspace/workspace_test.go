//go:build linux

package workspace_test

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func newService(t *testing.T) (*testenv.Env, *workspace.Service) {
	t.Parallel()
	env := testenv.New(t)
	_, workspaces := env.NewLauncher(env.Runtime)
	return env, workspaces
}

func shell(t *testing.T, p store.Project, script string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "sh", "-ec", script)
	command.Dir = p.Workspace.Location()
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func TestAHelperStartsNoProgramAndIsRemoved(t *testing.T) {
	env, workspaces := newService(t)
	testenv.Check(t, workspaces.Read(t.Context(), env.Project("alice"), "a test", func(l *link.Link) error {
		if got := l.Hello().Capabilities; !slices.Equal(got, []string{link.CapDiskUsage, link.CapTree, link.CapRestore, link.CapExport}) {
			t.Errorf("a helper offers %q", got)
		}
		// These go past the client, which would refuse them by itself.
		for _, request := range []protocol.Message{link.MeasureOpenDeleted{}, protocol.Exec{Channel: 1, Argv: []string{"true"}}} {
			frame := testenv.Must(testenv.Must(l.Open(request))(t).Next())(t)
			if !strings.Contains(string(frame.Control), string(protocol.CodeRestartNeeded)) {
				t.Errorf("a helper answers %s with %s", request.Type(), frame.Control)
			}
		}
		return nil
	}))
	_, err := workspaces.Measure(t.Context(), env.Project("bob"), "/workspace/none", "")
	if _ = testenv.Refused(t, err, protocol.CodeNotFound); len(env.Containers()) > 0 {
		t.Errorf("left behind: %q", env.Containers())
	}
}

func TestACopyHasEveryFileAndSharesNothing(t *testing.T) {
	env, workspaces := newService(t)
	from, to := env.Project("alice"), env.Project("alice")
	outside := t.TempDir()
	shell(t, from, `mkdir -p .git node_modules/a empty closed; echo node_modules >.gitignore; echo ref >.git/HEAD
		head -c 300000 /dev/urandom >node_modules/a/large; : >"$(printf 'caf\351')"; echo run >closed/tool; chmod 750 closed/tool
		chmod 500 closed; ln -s `+outside+` out; ln -s missing dangling; mkfifo pipe; echo secret >`+outside+`/file`)
	testenv.Check(t, workspaces.Copy(t.Context(), from, to))
	const list = `find . ! -type p -printf '%p %y %m %l\n' | sort; find . -type f -exec cksum {} + | sort`
	want := shell(t, from, list)
	if got := shell(t, to, list); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	shell(t, to, "echo changed >>.git/HEAD; chmod 700 closed")
	_ = testenv.Refused(t, workspaces.Copy(t.Context(), to, from), protocol.CodeConflict)
	if got := shell(t, from, list+"; chmod 700 closed"); got != want || len(env.Containers()) > 0 {
		t.Errorf("the source became\n%s\nand the containers are %v", got, env.Containers())
	}
}

func TestACopyThatCannotBeWholeFails(t *testing.T) {
	env, workspaces := newService(t)
	from := env.Project("alice")
	shell(t, from, `name=$(printf %0250d 0); for i in $(seq 10); do mkdir $name; cd $name; done
		mkdir -p $name/$name/$name/$name/$name/$name/$name`)
	refusal := testenv.Refused(t, workspaces.Copy(t.Context(), from, env.Project("alice")), protocol.CodeConflict)
	if !strings.Contains(refusal.Message, "cannot be copied: file name too long") {
		t.Errorf("got %s", refusal.Message)
	}
}

func TestTheExclusiveLockWaitsForASandboxAndRefusesATool(t *testing.T) {
	_, workspaces := newService(t)
	nothing := func() error { return nil }
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	unlock := workspaces.LockShared("a")
	if err := workspaces.WithExclusive(cancelled, "a", nothing); !errors.Is(err, context.Canceled) {
		t.Errorf("beside a shared lock, got %v", err)
	}
	testenv.Check(t, workspaces.WithExclusive(cancelled, "b", nothing))
	unlock()
	unlock = workspaces.LockForTool("a")
	_ = testenv.Refused(t, workspaces.WithExclusive(t.Context(), "a", nothing), protocol.CodeConflict)
	unlock()
	testenv.Check(t, workspaces.WithExclusive(cancelled, "a", nothing))
}
