//go:build linux

package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

const modelMaxFile = 200 << 10

// model is a project in use. Each case continues from the state that the last case left, so the quota gradually fills.
type model struct {
	*fixture
	count      int
	ids, turns []string
	writers    map[string]*appender
	// acked has the lines that a writer has written, by its file.
	acked map[string][]string
	// snapshots holds, by checkpoint id, the files as they were at that checkpoint.
	snapshots map[string]map[string]string
}

func (m *model) unique() string {
	m.count++
	return fmt.Sprint("write ", m.count, ".")
}

func (m *model) edit(t *rapid.T) {
	switch path := rapid.SampledFrom([]string{"a", "src/b", "target/c", ".env", "dist/d", "large"}).Draw(t, "path"); {
	case rapid.IntRange(0, 4).Draw(t, "delete") == 0:
		m.remove(strings.Split(path, "/")[0])
	case path == "dist/d", path == "large":
		m.write(path, noise(byte(m.count), 150<<10)+m.unique())
	case rapid.IntRange(0, 2).Draw(t, "too large") == 0:
		m.write(path, noise(byte(m.count), modelMaxFile)+m.unique())
	default:
		m.write(path, m.unique()+"\n")
	}
}

func (m *model) git(t *rapid.T) {
	const collect = "git reflog expire --expire=now HEAD refs/heads/main; git gc -q --prune=now"
	script := rapid.SampledFrom([]string{
		"git add -A; git commit -qm NOTE", "git add -A; git commit -q --amend -m NOTE", "git stash -qm NOTE", "git switch -qC topic",
		"git switch -q main", "git reset -q --hard HEAD~", collect,
		"git for-each-ref --format='delete %(refname)' refs/carrel | git update-ref --stdin; " +
			"git add -A; git commit -q --amend -m NOTE; " + collect,
	}).Draw(t, "git")
	// Some scripts have nothing to do, and fail for that reason.
	_, _ = m.try(strings.ReplaceAll(script, "NOTE", "'"+m.unique()+"'"))
}

func (m *model) append(t *rapid.T) {
	path, line := rapid.SampledFrom([]string{"one.log", "two.log"}).Draw(t, "log"), m.unique()
	if m.writers[path] == nil {
		m.writers[path] = m.startAppender(path, "")
	}
	if m.writers[path].append(line) {
		m.acked[path] = append(m.acked[path], line)
	} else {
		delete(m.writers, path)
	}
}

// quotaFull reports whether err says that the quota is full. It fails the test for any other error.
func (m *model) quotaFull(t *rapid.T, err error) bool {
	refusal, refused := errors.AsType[*protocol.Error](err)
	if err != nil && (!refused || refusal.Code != protocol.CodeDiskFull) {
		t.Fatal(err)
	}
	return refused
}

func (m *model) checkpoint(t *rapid.T) {
	if _, err := m.BeginTurn(m.t.Context(), m.by, "", "a prompt"); m.quotaFull(t, err) {
		return
	}
	id := m.timeline().Checkpoints[0].ID
	m.ids, m.turns, m.snapshots[id] = append(m.ids, id), append(m.turns, id), m.files()
	m.edit(t)
	m.git(t)
	m.quotaFull(t, m.EndTurn(m.t.Context(), m.by, "", false))
}

// stored returns a file's content in a checkpoint.
func (m *model) stored(id, path string) string {
	var content []byte
	testenv.Check(m.t, m.withDatabase(m.t.Context(), m.project(m.by.Project.ID), func(d *database) error {
		r, err := d.record(id)
		p := &planner{database: d, err: err}
		content = p.read(p.at(r.root, path), 1<<30)
		return p.err
	}))
	return string(content)
}

// files has the content of each file outside .git.
func (m *model) files() map[string]string {
	files := map[string]string{}
	testenv.Check(m.t, filepath.WalkDir(m.dir, func(path string, e os.DirEntry, err error) error {
		if name := strings.TrimPrefix(path, m.dir+"/"); name == ".git" {
			return filepath.SkipDir
		} else if err == nil && !e.IsDir() {
			files[name] = m.read(name)
		}
		return err
	}))
	return files
}

// checkRestored checks that each file is as it was, unless the restore reported it as excluded, or as skipped in an
// incomplete restore.
func (m *model) checkRestored(t *rapid.T, want map[string]string, done protocol.Restored) {
	got := m.files()
	for _, files := range []map[string]string{got, want} {
		for path := range files {
			named := slices.ContainsFunc(done.Skipped, func(s protocol.Skipped) bool {
				return s.Path == path && done.Incomplete || s.Reason == protocol.SkipExcluded && strings.HasPrefix(path, s.Path+"/")
			})
			if got[path] != want[path] && !named && !strings.Contains(path, ".before-restore") {
				t.Fatalf("%s is not as it was, after %+v", path, done)
			}
		}
	}
}

// goBack restores, undoes or reverts, and checks that nothing was lost.
func (m *model) goBack(t *rapid.T) {
	recent := func(ids []string) string { return ids[len(ids)-1-rapid.IntRange(0, 9).Draw(t, "age")%len(ids)] }
	before, commits := m.files(), strings.Fields(m.sh("git rev-list --all; git stash list --format=%H"))
	var done protocol.Restored
	var err error
	if len(m.turns) > 0 && rapid.IntRange(0, 2).Draw(t, "revert") == 0 {
		done, err = m.Revert(m.t.Context(), m.by, recent(m.turns), protocol.Revert{StopPrograms: true, KeepClashes: true})
	} else {
		id := recent(m.ids)
		if done, err = m.Restore(m.t.Context(), m.by, id, protocol.Restore{StopPrograms: true}); err == nil {
			m.checkRestored(t, m.snapshots[id], done)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	m.ids, m.snapshots[done.Undo] = append(m.ids, done.Undo), before
	onDisk := map[string]bool{}
	for _, content := range m.files() {
		onDisk[content] = true
	}
	for path, content := range before {
		if !onDisk[content] && m.stored(done.Undo, path) != content {
			t.Fatalf("%s is neither on the disk nor in the undo, after %+v", path, done)
		}
	}
	reachable := m.sh("git fsck --no-dangling; git status -s >/dev/null; git rev-list --all --reflog")
	for _, commit := range commits {
		if !strings.Contains(reachable, commit) {
			t.Fatalf("%s cannot be reached, after %+v", commit, done)
		}
	}
}

func TestNoAcknowledgedWriteIsLostAndGitStaysWhole(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.Settings.Quota, o.Settings.MaxFile = 3*config.MiB, modelMaxFile })
	f.askGuests()
	f.write(".gitignore", "dist\n.env\n*.log*\n*.before-restore*\n")
	f.sh(firstCommit)
	m := &model{fixture: f, ids: []string{f.take().ID}, writers: map[string]*appender{}, acked: map[string][]string{}}
	m.snapshots = map[string]map[string]string{m.ids[0]: m.files()}
	rapid.Check(t, func(t *rapid.T) {
		actions := []func(*rapid.T){m.edit, m.edit, m.git, m.git, m.append, m.append, m.checkpoint}
		for range rapid.IntRange(2, 6).Draw(t, "actions") {
			actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")](t)
		}
		m.goBack(t)
	})
	for path, lines := range m.acked {
		everywhere := m.sh("cat " + path + "* 2>/dev/null || true")
		for _, id := range m.ids {
			everywhere += m.stored(id, path)
		}
		for _, line := range lines {
			if !strings.Contains(everywhere, line) {
				t.Errorf("%q was written to %s, and is in no file and no checkpoint", line, path)
			}
		}
	}
}
