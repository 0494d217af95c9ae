package api

import (
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestARemovalKeepsCheckpointsAndRulesAndAPurgeDoesNot(t *testing.T) {
	f := newFixture(t)
	alice, ctx := f.person("alice"), t.Context()
	p := testenv.Must(alice.AddProject(ctx, protocol.NewProject{Name: "made"}))(t)
	testenv.Check(t, os.Mkdir(p.Path, 0o700))
	testenv.Must(alice.AddRule(ctx, protocol.NewRule{Subject: "a.test", Verdict: protocol.VerdictAllow, Project: p.ID}))(t)
	rules := func() int {
		return len(slices.DeleteFunc(testenv.Must(alice.Rules(ctx))(t), func(r protocol.Rule) bool { return r.Project != p.ID }))
	}
	session := testenv.Must(alice.NewSession(ctx, protocol.NewSession{Project: p.ID}))(t)
	f.want(http.StatusCreated, "POST /api/sessions/"+session.ID+"/checkpoints", `{"label":"kept"}`, bearer(alice.apiToken))
	databases := func() int { return len(testenv.Must(os.ReadDir(f.server.Checkpoints.StateDir + "/checkpoints"))(t)) }
	_, err := alice.PurgeProject(ctx, p.ID)
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	testenv.Must(alice.StopSession(ctx, session.ID))(t)

	f.want(http.StatusBadRequest, "DELETE /api/projects/made?purge=perhaps", "", bearer(alice.apiToken))
	testenv.Must(alice.RemoveProject(ctx, "made"))(t)
	removed := testenv.Must(alice.RemovedProjects(ctx))(t)
	if len(removed) != 1 || removed[0].RemovedAt == nil || !removed[0].Managed || rules() != 0 {
		t.Errorf("got %+v", removed)
	}
	// A failed clone is purged, so it must not be the removed project of that name.
	f.Runtime.SetDown(true)
	_, err = alice.Clone(ctx, protocol.NewClone{URL: "https://forge.test/a", Name: "made"})
	if err == nil || len(testenv.Must(alice.RemovedProjects(ctx))(t)) != 1 {
		t.Errorf("got %v", err)
	}
	f.Runtime.SetDown(false)

	// She is not the operator, and the folder is Carrel's.
	back := testenv.Must(alice.AddProject(ctx, protocol.NewProject{Path: p.Path}))(t)
	if back.ID != p.ID || back.Note == "" || rules() != 1 || databases() == 0 {
		t.Errorf("got %+v", back)
	}
	testenv.Must(alice.PurgeProject(ctx, "made"))(t)
	_, err = os.Stat(p.Path)
	removed = testenv.Must(alice.RemovedProjects(ctx))(t)
	if err == nil || rules()+databases() > 0 || len(removed) > 0 || f.Count("project.purge", audit.Allow) != 2 {
		t.Error("the purge left something, or no receipt")
	}
}

func TestOnlyTheOperatorGivesAProjectAnotherFolder(t *testing.T) {
	f := newFixture(t)
	alice, ctx := f.person("alice"), t.Context()
	p := alice.session.Project
	testenv.Check(t, os.Rename(p.Path, p.Path+".old"))
	testenv.Check(t, os.Mkdir(p.Path, 0o700))
	if got := testenv.Must(alice.Projects(ctx))(t); got[0].Folder != protocol.FolderReplaced {
		t.Errorf("got %+v", got)
	}
	f.want(http.StatusConflict, "GET /api/sessions/"+alice.session.ID+"/status", "", bearer(alice.apiToken))
	_, err := alice.MoveProject(ctx, p.ID, protocol.MoveProject{Path: p.Path + ".old"})
	_ = testenv.Refused(t, err, protocol.CodeForbidden)
	moved := testenv.Must(alice.MoveProject(ctx, p.ID, protocol.MoveProject{Path: p.Path}))(t)
	if moved.Note == "" || f.Count("project.move", audit.Allow) != 1 {
		t.Errorf("got %+v", moved)
	}
	testenv.Must(alice.StartSession(ctx, alice.session.ID, protocol.StartSession{}))(t)

	// Nor can she take back a folder of the host that was removed.
	testenv.Must(alice.StopSession(ctx, alice.session.ID))(t)
	testenv.Must(alice.RemoveProject(ctx, p.ID))(t)
	_, err = alice.AddProject(ctx, protocol.NewProject{Path: p.Path})
	_ = testenv.Refused(t, err, protocol.CodeForbidden)
}
