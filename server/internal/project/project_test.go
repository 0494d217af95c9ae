package project_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/project"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// tree makes folders, and symlinks written as "name>target".
func tree(t *testing.T, entries ...string) (at func(string) string) {
	root := testenv.Must(filepath.EvalSymlinks(t.TempDir()))(t)
	at = func(name string) string { return root + "/" + name }
	for _, entry := range entries {
		if name, target, isLink := strings.Cut(entry, ">"); isLink {
			testenv.Check(t, os.Symlink(target, at(name)))
		} else {
			testenv.Check(t, os.MkdirAll(at(name), 0o755))
		}
	}
	return at
}

func TestProtectedPlaces(t *testing.T) {
	at := tree(t, "home/code", "homely", "data/projects", "dotfiles", "hop", "real", "etc",
		"to-home>home", "etc/carrel>../hop/conf", "hop/conf>../real", "loop>loop")
	r := testenv.New(t)
	rules := r.Rules()
	rules.Protected = []project.Protected{
		{What: "home", Path: at("home")},
		{What: "data", Path: at("data"), Sealed: true},
		{What: "config", Path: at("etc/carrel/not-yet.yaml")},
		{What: "loop", Path: at("loop/x")},
	}
	registry := testenv.Must(project.Open(t.Context(), r.Store, rules, r.Now))(t)
	for name, want := range map[string]string{
		"home": "home", "to-home": "home", "home/code/..": "home", "": "home", "data": "data", "data/projects": "inside data",
		"etc": "config", "hop": "config", "real": "config",
		"home/code": "", "homely": "", "dotfiles": "",
	} {
		_, _, err := registry.Add(t.Context(), "alice", protocol.NewProject{Path: at(name)})
		if want == "" {
			testenv.Check(t, err)
		} else if refusal := testenv.Refused(t, err, protocol.CodeForbidden); !strings.Contains(refusal.Message, " "+want+" (") {
			t.Errorf("%s: got %v, want it to name %s", name, err, want)
		}
	}
}

func TestProjectsNeverNest(t *testing.T) {
	at := tree(t, "code/app/src", "code/app2", "alias>code/app")
	r := testenv.New(t)
	add := func(user, name string) (string, error) {
		p, _, err := r.Projects.Add(t.Context(), user, protocol.NewProject{Path: at(name)})
		return p.ID, err
	}
	id := testenv.Must(add("alice", "code/app"))(t)
	if again := testenv.Must(add("alice", "alias"))(t); again != id {
		t.Error("the same folder became two projects")
	}
	for _, attempt := range [][2]string{{"alice", "code"}, {"alice", "code/app/src"}, {"alice", "alias/src"}, {"bob", "code/app"}} {
		_, err := add(attempt[0], attempt[1])
		if refusal := testenv.Refused(t, err, protocol.CodeConflict); attempt[0] == "bob" && strings.Contains(refusal.Message, id) {
			t.Errorf("another user was told the project's id: %v", err)
		}
	}
	testenv.Must(add("alice", "code/app2"))(t)
}

func TestFinding(t *testing.T) {
	at := tree(t, "a/app/src", "b/app", "odd\nname", "alias>a/app")
	r := testenv.New(t)
	for _, name := range []string{"a/app", "b/app", "odd\nname"} {
		_, _, err := r.Projects.Add(t.Context(), "alice", protocol.NewProject{Path: at(name)})
		testenv.Check(t, err)
	}
	for path, want := range map[string]bool{
		at("a/app"): true, at("a/app/"): true, at("alias"): true, at("a/app/src"): false, at("a"): false, "app": false,
	} {
		if _, got := r.Projects.At("alice", path); got != want {
			t.Errorf("%s: got %v", path, got)
		}
	}
	_, err := r.Projects.Find("bob", at("a/app"))
	_ = testenv.Refused(t, err, protocol.CodeNotFound)
	for name, path := range map[string]string{"app": "a/app", "app-2": "b/app"} {
		if p := testenv.Must(r.Projects.Find("alice", name))(t); p.Workspace.Location() != at(path) {
			t.Errorf("%s: got %+v", name, p)
		}
	}
	testenv.Must(r.Projects.Find("alice", "odd\ufffdname"))(t)
}

func TestAFolderSwappedForASymlinkIsRefusedAtStart(t *testing.T) {
	r := testenv.New(t)
	p := r.Project("alice")
	testenv.Check(t, r.Projects.Check(p))
	testenv.Check(t, os.Remove(p.Workspace.Location()))
	_ = testenv.Refused(t, r.Projects.Check(p), protocol.CodeInvalid)
	testenv.Check(t, os.Symlink(t.TempDir(), p.Workspace.Location()))
	_ = testenv.Refused(t, r.Projects.Check(p), protocol.CodeConflict)
}
