//go:build linux

package files

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// project is a Workspace in the folder "work". Beside it is "work-2", which no operation may reach.
type project struct {
	*Workspace
	t testing.TB
}

const secret = "kept outside"

// newProject runs a script in a new project, to fill it.
func newProject(t testing.TB, script string) project {
	t.Helper()
	p := project{New(filepath.Join(t.TempDir(), "work")), t}
	p.check(errors.Join(os.Mkdir(p.dir, 0o755), os.Mkdir(p.dir+"-2", 0o755), os.WriteFile(p.dir+"-2/file", []byte(secret), 0o644)))
	if script != "" {
		p.sh(script)
	}
	return p
}

func (p project) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p project) sh(script string) string {
	p.t.Helper()
	cmd := exec.CommandContext(p.t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = p.dir, []string{"PATH=" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// prints compares the words that a script prints.
func (p project) prints(script, want string) {
	p.t.Helper()
	if got := p.sh(script); got != want {
		p.t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

func (p project) refused(err error, code protocol.Code, words string) {
	p.t.Helper()
	if refusal, ok := errors.AsType[*protocol.Error](err); !ok || refusal.Code != code || !strings.Contains(refusal.Message, words) {
		p.t.Errorf("got %v, want %s with %q", err, code, words)
	}
}

func (p project) read(path string) (content string, info protocol.FileInfo, err error) {
	var out bytes.Buffer
	err = p.Read(path, func(head protocol.FileInfo) error {
		info = head
		return nil
	}, &out)
	return out.String(), info, err
}

func (p project) version(path string) string {
	p.t.Helper()
	_, info, err := p.read(path)
	p.check(err)
	return info.Version
}

func (p project) write(path, expect, content string) error {
	_, err := p.Write(path, expect, strings.NewReader(content))
	return err
}

func errOf[T any](_ T, err error) error { return err }
