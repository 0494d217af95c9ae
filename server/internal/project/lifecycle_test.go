package project_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/project"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// fixture acts as alice.
type fixture struct {
	t *testing.T
	*testenv.Env
	at func(string) string
}

func newFixture(t *testing.T, folders ...string) *fixture {
	t.Parallel()
	return &fixture{t: t, Env: testenv.New(t), at: tree(t, folders...)}
}

// needRenames says why a test fails on a file system where a folder cannot be known by its identity.
func (f *fixture) needRenames() {
	if !strings.Contains(testenv.Must(f.Rules().Identify(f.at("")))(f.t), ":") {
		f.t.Fatal("the file system of TMPDIR keeps no birth times: choose another")
	}
}

func (f *fixture) reopen(rules project.Rules) {
	f.Projects = testenv.Must(project.Open(f.t.Context(), f.Store, rules, f.Now))(f.t)
}

func (f *fixture) try(req protocol.NewProject) (store.Project, project.Outcome, error) {
	return f.Projects.Add(f.t.Context(), "alice", req)
}

func (f *fixture) add(req protocol.NewProject) store.Project {
	f.t.Helper()
	p, _, err := f.try(req)
	testenv.Check(f.t, err)
	return p
}

func (f *fixture) open(folder string) store.Project {
	f.t.Helper()
	return f.add(protocol.NewProject{Path: f.at(folder)})
}

func (f *fixture) remove(p store.Project) {
	testenv.Must(f.Projects.Remove(f.t.Context(), "alice", p.ID))(f.t)
}

func (f *fixture) removed(user string) []store.ProjectRecord {
	return f.Projects.Records(f.t.Context(), user, true)
}

func (f *fixture) rename(from, to string) { testenv.Check(f.t, os.Rename(f.at(from), f.at(to))) }
func (f *fixture) mkdir(name string)      { testenv.Check(f.t, os.Mkdir(f.at(name), 0o755)) }

func (f *fixture) move(p store.Project, folder string) (store.Project, error) {
	p, _, err := f.Projects.Move(f.t.Context(), "alice", p.ID, f.at(folder), true)
	return p, err
}

func (f *fixture) wantSame(got, want store.Project) {
	f.t.Helper()
	if got.ID != want.ID {
		f.t.Errorf("got the project %+v, want %+v", got, want)
	}
	testenv.Check(f.t, f.Projects.Check(got))
}

func TestARemovedProjectComesBackByItsFolderOrName(t *testing.T) {
	f := newFixture(t, "app")
	host, made := f.open("app"), f.add(protocol.NewProject{Name: "made"})
	for req, want := range map[protocol.NewProject]store.Project{
		{Path: host.Workspace.Location()}: host, {Name: "made"}: made, {Path: made.Workspace.Location()}: made,
	} {
		f.remove(want)
		f.reopen(f.Rules())
		_ = testenv.Refused(t, f.Projects.Check(want), protocol.CodeNotFound)
		removed := f.removed("alice")
		if len(removed) != 1 || removed[0].Project != want || f.Projects.Has(want.Workspace.Location()) || len(f.removed("bob")) > 0 {
			t.Errorf("got %+v", removed)
		}
		f.wantSame(f.add(req), want)
	}
}

func TestARemovedProjectIsNobodyElsesAndStandsInNoWay(t *testing.T) {
	f := newFixture(t, "code/app")
	p := f.open("code/app")
	f.remove(p)
	bobs, _, err := f.Projects.Add(t.Context(), "bob", protocol.NewProject{Path: p.Workspace.Location()})
	if testenv.Check(t, err); bobs.ID == p.ID {
		t.Fatal("bob got alice's home")
	}
	_, _, err = f.try(protocol.NewProject{Path: p.Workspace.Location()})
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	testenv.Must(f.Projects.Remove(t.Context(), "bob", bobs.ID))(t)
	f.open("code")
	// A name alone gives no folder of the host, which the operator may have taken away.
	if empty := f.add(protocol.NewProject{Name: "app"}); empty.ID == p.ID {
		t.Error("a name brought back a folder of the host")
	}
	_, err = f.Projects.Purge(t.Context(), "alice", "app")
	_ = testenv.Refused(t, err, protocol.CodeConflict)
}

func TestAPurgeThatFailsLeavesTheProjectListed(t *testing.T) {
	f := newFixture(t)
	p := f.add(protocol.NewProject{Name: "made"})
	testenv.Check(t, os.Mkdir(p.Workspace.Location(), 0o700))
	var forgotten []string
	f.Projects.Subscribe(project.Hooks{Purge: func(id string) error {
		forgotten = append(forgotten, id)
		return nil
	}})
	purge := func() error {
		_, err := f.Projects.Purge(t.Context(), "alice", "made")
		return err
	}
	f.Storage.Broken.Store(true)
	if _ = testenv.Refused(t, purge(), protocol.CodeUnavailable); len(f.removed("alice")) != 1 || forgotten != nil {
		t.Fatalf("got %+v, and %q were deleted", f.removed("alice"), forgotten)
	}
	f.Storage.Broken.Store(false)
	testenv.Check(t, purge())
	if f.reopen(f.Rules()); len(f.removed("alice"))+len(f.removed("local")) > 0 || !slices.Equal(forgotten, []string{p.ID}) {
		t.Errorf("got %+v and %q", f.removed("alice"), forgotten)
	}
}

func TestAFolderWithNoRecordIsListedAsRemoved(t *testing.T) {
	f := newFixture(t, "app")
	const hosts, unknown = "host000000000001", "unknown000000001"
	testenv.Check(t, f.Receipts.Record(protocol.Receipt{
		User: "alice", Action: "project.remove", Detail: map[string]string{"project": hosts, "path": f.at("app")},
	}))
	for _, id := range []string{hosts, unknown} {
		testenv.Check(t, os.Mkdir(f.Storage.New(id).Location(), 0o700))
	}
	if p := f.open("app"); p.ID != hosts || p.Name != "app" {
		t.Errorf("got %+v", p)
	}
	if got := f.removed("local"); len(got) != 1 || got[0].Workspace != f.Storage.New(unknown) {
		t.Errorf("got %+v", got)
	}
}

func TestARenamedFolderStaysItsProject(t *testing.T) {
	f := newFixture(t, "code/app", "other")
	f.needRenames()
	p := f.open("code/app")
	f.rename("code", "work")
	if refusal := testenv.Refused(t, f.Projects.Check(p), protocol.CodeInvalid); !strings.Contains(refusal.Message, "project move") {
		t.Errorf("got %v", refusal)
	}
	f.wantSame(f.open("work/app"), p)
	_ = testenv.Refused(t, f.Projects.Check(p), protocol.CodeConflict) // It has the old path.

	f.remove(p)
	f.rename("work/app", "shop")
	f.reopen(f.Rules())
	if f.wantSame(f.open("shop"), p); f.Projects.List("alice")[0].Name != "shop" {
		t.Errorf("got %+v", f.Projects.List("alice"))
	}

	// A new folder can get the inode of one that was deleted.
	testenv.Check(t, os.Remove(f.at("shop")))
	f.mkdir("new")
	if f.open("new").ID == p.ID {
		t.Error("a new folder was taken for the project's")
	}
}

func TestAReplacedFolderIsRefusedUntilItIsNamed(t *testing.T) {
	f := newFixture(t, "app", "far")
	f.needRenames()
	old := f.open("app")
	f.rename("app", "app.old")
	f.mkdir("app")
	f.reopen(f.Rules())
	_ = testenv.Refused(t, f.Projects.Check(old), protocol.CodeFolderReplaced)
	_ = testenv.Refused(t, f.Projects.CheckReplaced(old), protocol.CodeFolderReplaced)

	// The earlier folder is beside it, and keeps the project.
	fresh, outcome, err := f.try(protocol.NewProject{Path: f.at("app")})
	testenv.Check(t, err)
	if fresh.ID == old.ID || fresh.Name != "app" || len(outcome.Moved) != 1 || !strings.Contains(outcome.Notes[0], "app.old") {
		t.Fatalf("got %+v and %+v", fresh, outcome)
	}
	f.wantSame(f.open("app.old"), old)

	// It is nowhere near, as after a restore from a copy, so the path keeps the project.
	for i, accept := range []func() store.Project{
		func() store.Project { return f.open("app") },
		func() store.Project { return testenv.Must(f.move(fresh, "app"))(t) },
	} {
		f.rename("app", "far/"+strings.Repeat("a", i+1))
		f.mkdir("app")
		_ = testenv.Refused(t, f.Projects.Check(fresh), protocol.CodeFolderReplaced)
		f.wantSame(accept(), fresh)
	}
}

func TestAnInodeNumberAloneProvesNoRename(t *testing.T) {
	f := newFixture(t, "app", "other")
	rules := f.Rules()
	rules.Identify = func(path string) (string, error) {
		if _, err := os.Stat(path); os.IsNotExist(err) {
			return "", nil
		}
		return "12", nil
	}
	f.reopen(rules)
	p := f.open("app")
	testenv.Check(t, os.Remove(p.Workspace.Location()))
	if f.open("other").ID == p.ID {
		t.Error("another folder got the project's home")
	}
}

func TestAProjectOfAnEarlierFormatLearnsItsFolder(t *testing.T) {
	f := newFixture(t, "a/app", "b/app")
	for _, id := range []string{"a", "b"} {
		p := store.Project{ID: id, User: "alice", Name: "app", Workspace: store.WorkspaceRef(f.at(id + "/app"))}
		testenv.Check(t, f.Store.SaveProject(t.Context(), store.ProjectRecord{Project: p}))
	}
	f.reopen(f.Rules())
	p := testenv.Must(f.Projects.Find("alice", "app-2"))(t)
	testenv.Check(t, f.Projects.Check(p))
	f.rename("b/app", "b/old")
	f.mkdir("b/app")
	f.reopen(f.Rules())
	_ = testenv.Refused(t, f.Projects.Check(p), protocol.CodeFolderReplaced)
}

func TestAMoveIsCheckedLikeAnAdd(t *testing.T) {
	f := newFixture(t, "app", "other/src", "copy", "secret")
	rules := f.Rules()
	rules.Protected = []project.Protected{{What: "a secret", Path: f.at("secret")}}
	f.reopen(rules)
	p, made := f.add(protocol.NewProject{Path: f.at("app"), Name: "mine"}), f.add(protocol.NewProject{Name: "made"})
	f.open("other")
	for folder, code := range map[string]protocol.Code{
		"absent": protocol.CodeInvalid, "other": protocol.CodeConflict,
		"other/src": protocol.CodeConflict, "secret": protocol.CodeForbidden,
	} {
		_, err := f.move(p, folder)
		_ = testenv.Refused(t, err, code)
	}
	_, _, err := f.Projects.Move(t.Context(), "alice", p.ID, f.at("copy"), false)
	_ = testenv.Refused(t, err, protocol.CodeForbidden)
	moved := testenv.Must(f.move(p, "copy"))(t)
	if moved.Name != "mine" || !f.Projects.Has(f.at("copy")) || f.Projects.Has(p.Workspace.Location()) {
		t.Errorf("got %+v", moved)
	}

	testenv.Check(t, os.Mkdir(made.Workspace.Location(), 0o700))
	_, err = f.move(made, "app")
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	testenv.Check(t, os.Rename(made.Workspace.Location(), f.at("taken-out")))
	f.wantSame(testenv.Must(f.move(made, "taken-out"))(t), made)
}

func TestNoTwoProjectsShareAName(t *testing.T) {
	long := strings.Repeat("é", 120)
	f := newFixture(t, "a/app", "b/app", "c", "a/"+long, "b/"+long)
	var racers sync.WaitGroup
	for range 5 {
		racers.Go(func() { _, _, _ = f.try(protocol.NewProject{Name: "app"}) })
	}
	racers.Wait()
	_, _, err := f.try(protocol.NewProject{Name: " app ", Path: f.at("c")})
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	a := f.open("a/app")
	f.remove(a)
	f.open("b/app")
	f.open("a/app")
	testenv.Must(f.Projects.Create(t.Context(), "alice", "", "app"))(t)
	f.open("a/" + long)
	f.open("b/" + long)
	var names []string
	for _, p := range f.Projects.List("alice") {
		names = append(names, p.Name)
	}
	if want := []string{"app", "app-3", "app-2", "app-4", long, long + "-2"}; !slices.Equal(names, want) {
		t.Errorf("got %q, want %q", names, want)
	}
	bobs, _, err := f.Projects.Add(t.Context(), "bob", protocol.NewProject{Name: "app"})
	if err != nil || filepath.Base(bobs.Workspace.Location()) != bobs.ID {
		t.Errorf("bob got %+v, %v", bobs, err)
	}
}

func TestAReplacementIsNotAcceptedThroughASymlink(t *testing.T) {
	f := newFixture(t, "app", "private")
	p := f.open("app")
	f.rename("app", "app.old")
	testenv.Check(t, os.Symlink(f.at("private"), p.Workspace.Location()))
	_, err := f.Projects.AcceptReplacement(t.Context(), p)
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	_, _, err = f.Projects.Move(t.Context(), "alice", p.ID, p.Workspace.Location(), false)
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	if f.Projects.Has(f.at("private")) {
		t.Error("the project got a folder that nobody chose")
	}
}

func TestAFolderThatWasTakenOutOfTheDataFolderIsTheHosts(t *testing.T) {
	f := newFixture(t, "code")
	p := f.add(protocol.NewProject{Name: "made"})
	f.mkdir("code/" + p.ID)
	testenv.Must(f.move(p, "code/"+p.ID))(t)
	record := testenv.Must(f.Projects.FindAny(t.Context(), "alice", p.ID))(t)
	if f.Projects.DescribeRecord(record).Managed {
		t.Error("a purge would claim to delete its files")
	}
	// So it is when the whole data folder has moved, and the record has the old path.
	testenv.Check(t, os.MkdirAll(p.Workspace.Location(), 0o755))
	if !f.Projects.DescribeRecord(record).Managed {
		t.Error("a purge would delete files without saying so")
	}
}

// slowStore holds up each save of a project until it is told to proceed.
type slowStore struct {
	project.Store
	saving, proceed chan struct{}
}

func (s slowStore) SaveProject(ctx context.Context, p store.ProjectRecord) error {
	s.saving <- struct{}{}
	<-s.proceed
	return s.Store.SaveProject(ctx, p)
}

func TestLookupsDoNotWaitForAProjectThatIsBeingStored(t *testing.T) {
	env := testenv.New(t)
	other := env.Project("bob")
	slow := slowStore{env.Store, make(chan struct{}), make(chan struct{})}
	registry := testenv.Must(project.Open(t.Context(), slow, env.Rules(), env.Now))(t)
	done := make(chan error, 1)
	go func() {
		_, err := registry.Create(t.Context(), "alice", "new", "")
		done <- err
	}()
	<-slow.saving
	var answered atomic.Bool
	go func() { answered.Store(registry.CheckCurrent(other) == nil && len(registry.All()) == 1) }()
	testenv.Eventually(t, "the lookups", answered.Load)
	close(slow.proceed)
	testenv.Check(t, <-done)
}
