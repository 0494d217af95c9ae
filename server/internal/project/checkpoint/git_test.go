//go:build linux

package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	firstCommit = "git init -q; echo 1 >a; git add -A; git commit -qm first; "
	// largePack makes a repository whose files are each under smallMaxFile, and whose pack is over it.
	largePack    = "git init -q; head -c 70K /dev/urandom >a; head -c 70K /dev/urandom >b; git add -A; git commit -qm first; git gc -q; "
	smallMaxFile = 100 << 10
	// healthy checks a repository, and then prints the commits that survive garbage collection with no reflogs.
	healthy = "git fsck --no-dangling; git status -s >/dev/null; git reflog expire --expire=now --all; git gc -q --prune=now; " +
		"git log --all --format=%s"
)

func notes(r protocol.Restored) (lines []string) {
	for _, note := range r.Git {
		lines = append(lines, strings.TrimSpace(string(note.Kind)+" "+note.Repository+" "+note.Ref))
	}
	return lines
}

func TestLaterCommitsAreAnnouncedAndStayReachable(t *testing.T) {
	f := newFixture(t)
	f.sh(firstCommit)
	first := f.take()
	f.sh(`echo 2 >a; git commit -qam second; git switch -qc fix/it; echo 3 >a; git commit -qam third; git switch -q main
		echo 4 >a; git stash -qm older; echo 5 >a; git stash -qm newer; git gc -q
		git switch -q --detach; git commit -q --allow-empty -m detached`)
	before, plan := f.state(), f.dryRun(first.ID)
	f.wantState(before)
	wantEqual(t, notes(plan),
		"kept .git HEAD", "kept .git refs/heads/fix/it", "kept .git refs/heads/main", "kept .git refs/stash", "kept .git refs/stash")

	restored := f.restore(first.ID)
	if restored.Written != plan.Written || restored.Removed != plan.Removed || !slices.Equal(restored.Git, plan.Git) ||
		plan.Undo != "" || len(f.timeline().Checkpoints) != 2 {
		t.Errorf("it showed %+v, and did %+v", plan, restored)
	}
	wantEqual(t, []string{f.read("a"), f.sh("git log --format=%s; git branch; git status -s")}, "1\n", "first\n* main")
	// A second restore keeps them too.
	f.restore(first.ID)
	log := f.sh(healthy)
	for _, subject := range []string{"second", "third", "older", "newer", "detached"} {
		if !strings.Contains(log, subject) {
			t.Errorf("%s is not in:\n%s", subject, log)
		}
	}
	undone := f.restore(restored.Undo)
	if len(undone.Git) > 0 || f.sh("git fsck --no-dangling; git stash list | wc -l; git for-each-ref refs/carrel") != "2" {
		t.Errorf("the undo gave %+v, and %s", undone, f.sh("git for-each-ref"))
	}
}

func TestARestoreLeavesNoRepositoryBroken(t *testing.T) {
	unknownID := strings.Repeat("1", 40)
	for name, c := range map[string]struct {
		before, after string
		notes         []string
		incomplete    bool
		// check must succeed afterwards.
		check string
	}{
		"a skipped pack is replaced": {
			before: largePack, after: "echo 2 >a; git commit -qam second; git gc -q --prune=now",
			notes: []string{"lacking .git"}, incomplete: true, check: "git log | grep -q second; test $(wc -c <a) = 71680",
		},
		"a skipped pack is still there": {
			before: largePack, after: "echo 2 >a; git commit -qam second",
			notes: []string{"kept .git refs/heads/main"}, check: `test -z "$(git status -s)"`,
		},
		"a skipped pack is gone": {
			before: largePack, after: "rm -rf .git",
			notes: []string{"lacking .git"}, incomplete: true, check: "test ! -e .git; test -s .git.incomplete/HEAD; " + firstCommit,
		},
		"a submodule's pack is gone": {
			before: firstCommit + "git init -q src; (cd src; " + largePack + "); " +
				"git -c protocol.file.allow=always submodule -q add $PWD/src sub; rm -rf src",
			after: "rm -rf sub .git/modules",
			notes: []string{"lacking .git/modules/sub"}, incomplete: true, check: "test -s sub/a",
		},
		"HEAD was caught early": {
			before: firstCommit + "echo " + unknownID + " >.git/refs/heads/main", after: "rm -rf .git",
			notes: []string{"lacking .git"}, incomplete: true, check: firstCommit,
		},
		"a new commit has no objects": {
			before: firstCommit, after: "git commit -q --allow-empty -m second; rm -rf .git/objects", check: "git log",
		},
		"the objects are spoiled": {
			before: firstCommit, after: "chmod -R u+w .git; for f in .git/objects/??/*; do echo x >$f; done; echo x >.git/objects/junk",
			check: "git log",
		},
		"git was at work": {
			before: firstCommit + "touch .git/index.lock .git/refs/heads/main.lock", after: "rm -rf .git",
			check: "git commit -q --allow-empty -m second",
		},
		"a branch was caught early": {
			before: firstCommit + "echo " + unknownID + " >.git/refs/heads/new", after: "rm .git/refs/heads/new",
			notes: []string{"lacking .git"}, incomplete: true, check: "git log",
		},
		"the repository is newer": {
			before: "echo 0 >a", after: firstCommit, notes: []string{"newer .git"}, check: "git log; grep -q 0 a",
		},
		"a clone is newer": {
			before: firstCommit, after: "git clone -q . vendor/x", notes: []string{"removed vendor/x/.git"}, check: "test ! -e vendor",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, func(o *Options) { o.Settings.MaxFile = smallMaxFile })
			f.sh(c.before)
			first := f.take()
			f.sh(c.after)
			restored := f.restore(first.ID)
			wantEqual(t, notes(restored), c.notes...)
			if restored.Incomplete != c.incomplete {
				t.Errorf("got %+v", restored)
			}
			f.sh(c.check + "\n" + healthy)
		})
	}
}

func TestAPartOfARepositoryComesBackWithItsObjects(t *testing.T) {
	f := newFixture(t)
	f.sh(firstCommit)
	first := f.take()
	f.sh("echo 2 >a; git commit -qa --amend -m amended; git config a.b c; " + healthy)
	f.restore(first.ID, ".git/config")
	wantEqual(t, []string{f.sh("git log --all --format=%s; git config a.b || true")}, "amended")
	f.restore(first.ID, ".git/refs/heads/main")
	wantEqual(t, []string{f.sh("git log --format=%s"), f.sh("(" + healthy + ") | sort"), f.read("a")}, "first", "amended\nfirst", "2\n")
}

func TestARestoreHarmsNoWorktreeOutside(t *testing.T) {
	f, outside := newFixture(t), t.TempDir()
	f.sh(firstCommit + "git worktree add -q " + outside + "/older")
	first := f.take()
	const look = "git status -sb; git log --format=%s; git diff --cached; git fsck --no-dangling"
	want := map[string]string{}
	f.sh("git worktree add -q " + outside + "/newer")
	for _, name := range []string{"older", "newer"} {
		want[name] = f.sh("cd " + outside + "/" + name + "; echo 2 >a; git commit -qam " + name +
			"; echo staged >b; git add b; git pack-refs --all; " + look)
	}
	wantEqual(t, slices.Sorted(slices.Values(notes(f.restore(first.ID)))),
		"checkedOut .git refs/heads/newer", "checkedOut .git refs/heads/older")
	for name := range want {
		wantEqual(t, []string{f.sh("cd " + outside + "/" + name + "; " + look)}, want[name])
	}
}

func TestRefsAndPacksAreReadAsGitWritesThem(t *testing.T) {
	f := newFixture(t)
	f.sh(firstCommit + "git tag -am note v1; for i in $(seq 300); do echo $i >f$i; done; git add -A; git commit -qm second; git gc -q")
	index := testenv.Must(os.ReadFile(testenv.Must(filepath.Glob(f.path(".git/objects/pack/*.idx")))(t)[0]))(t)
	packed := strings.Fields(f.sh("git cat-file --batch-all-objects --batch-check='%(objectname)'"))
	tips := parsePackedRefs(f.read(".git/packed-refs"))
	wantEqual(t, []string{tips["refs/heads/main"], tips["refs/tags/v1"]}, strings.Fields(f.sh("git rev-parse main v1"))...)
	wantEqual(t, parseReflog(f.read(".git/logs/HEAD")), strings.Fields(f.sh("git rev-parse main~ main"))...)
	rapid.Check(t, func(t *rapid.T) {
		id := rapid.SampledFrom(packed).Draw(t, "id")
		if other := sha256.Sum256([]byte(id)); !packHas(index, id) || packHas(index, hex.EncodeToString(other[:20])) {
			t.Error("the index was misread")
		}
	})
}

func FuzzGitFiles(f *testing.F) {
	id := strings.Repeat("a", 40)
	f.Add("# pack-refs with: peeled\n" + id + " refs/heads/main\n^" + id + "\n")
	f.Add(id + " " + id + " a <a@example.com> 1 +0000\tcommit\n")
	f.Add(strings.Repeat("\xff", 2000))
	f.Fuzz(func(t *testing.T, text string) {
		for name, tip := range parsePackedRefs(text) {
			if !filepath.IsLocal(name) || !objectID.MatchString(tip) {
				t.Errorf("it took %q for %q", tip, name)
			}
		}
		if slices.ContainsFunc(parseReflog(text), func(id string) bool { return !objectID.MatchString(id) }) {
			t.Error("it took what is no id")
		}
		if packHas([]byte(text), id) && !strings.Contains(text, strings.Repeat("\xaa", 20)) {
			t.Error("it found what is not there")
		}
	})
}
