package api

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestGitFromInitToCommit(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	ctx, id := t.Context(), alice.session.ID
	write := func(text string) {
		testenv.Check(t, os.WriteFile(filepath.Join(alice.session.Project.Path, "a&b #\xff"), []byte(text), 0o644))
	}
	status := func() protocol.GitStatus { return testenv.Must(alice.GitStatus(ctx, id))(t) }
	if state := status().State; state != protocol.GitAbsent {
		t.Fatalf("got %s", state)
	}
	testenv.Check(t, alice.GitInit(ctx, id))
	write("one")
	named := protocol.GitPaths{Paths: []string{status().Unstaged.Changes[0].Path}}
	testenv.Check(t, alice.GitStage(ctx, id, named))
	diff := testenv.Must(alice.GitDiff(ctx, id, status().Staged.Changes[0], true))(t)
	if diff.Before.Kind != protocol.SideAbsent || diff.After.Text != "one" {
		t.Errorf("got %+v", diff)
	}
	testenv.Check(t, alice.GitIdentify(ctx, id, protocol.GitIdentity{Name: "Alice", Email: "alice@example.com"}))
	if result := testenv.Must(alice.GitCommit(ctx, id, "First"))(t); result.Commit == "" || result.Commit != status().Head {
		t.Fatalf("got %+v", result)
	}

	write("two!")
	testenv.Check(t, alice.GitStage(ctx, id, named))
	testenv.Check(t, alice.GitUnstage(ctx, id, named))
	seen := status().Unstaged.Changes[0]
	write("three")
	_ = testenv.Refused(t, alice.GitDiscard(ctx, id, seen), protocol.CodeChanged)
	testenv.Check(t, alice.GitDiscard(ctx, id, status().Unstaged.Changes[0]))
	if diff := testenv.Must(alice.GitDiff(ctx, id, seen, false))(t); diff.After.Text != "one" {
		t.Errorf("got %+v", diff)
	}

	write("four")
	testenv.Check(t, alice.GitStopCommit(ctx, id))
	result := testenv.Must(alice.GitCommitAll(ctx, id, "Second"))(t)
	if result.Stopped || result.Commit != status().Head || status().Files != 0 {
		t.Errorf("got %+v, and then %+v", result, status())
	}
}

func TestGitRoutesNameWhatIsWrongWithARequest(t *testing.T) {
	f := newFixture(t)
	alice := f.person("alice")
	for _, c := range [][3]string{
		{"GET /git/diff", "", "path"},
		{"GET /git/diff?path=a%00", "", "NUL"},
		{"GET /git/diff?path=a&staged=1", "", "staged"},
		{"POST /git/stage", `{"paths":["a"],"all":true}`, "either"},
		{"POST /git/unstage", `{}`, "either"},
		{"POST /git/discard", `{"changes":[{"path":"a"}]}`, "stamp"},
		{"POST /git/commit", `{"message":""}`, "message"},
		{"PUT /git/identity", `{"name":"a\n[core]","email":"a@b"}`, "name"},
		{"DELETE /warning", "", "time of the warning"},
	} {
		line := strings.Replace(c[0], " ", " /api/sessions/"+alice.session.ID, 1)
		if got := f.want(http.StatusBadRequest, line, c[1], bearer(alice.apiToken)); !strings.Contains(got.body, c[2]) {
			t.Errorf("%s: got %s", c[0], got.body)
		}
	}
}
