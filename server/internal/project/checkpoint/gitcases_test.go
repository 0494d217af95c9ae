//go:build linux

package checkpoint

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestEachNameThatARestoreTakesAwayIsAnnounced(t *testing.T) {
	for name, c := range map[string]struct {
		after string
		notes []string
	}{
		"two at one new commit": {"git commit -q --allow-empty -m mine; git branch feat", []string{"refs/heads/feat", "refs/heads/main"}},
		"at an old commit":      {"git commit -q --allow-empty -m mine; git tag v1 HEAD~", []string{"refs/heads/main", "refs/tags/v1"}},
		"a worktree's HEAD": {
			"git worktree add -q --detach in; git -C in commit -q --allow-empty -m mine; " +
				"cp .git/worktrees/in/gitdir .git/worktrees/in/carrel-inside",
			[]string{"worktrees/in/HEAD"},
		},
		"the stash of a rebase": {"git switch -qc mine; echo 2 >a; git rebase --autostash --root -x false || true", nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.sh(firstCommit)
			first := f.take()
			f.sh(c.after)
			var kept []string
			for _, note := range f.restore(first.ID).Git {
				kept = append(kept, note.Ref)
			}
			if c.notes != nil {
				wantEqual(t, kept, c.notes...)
			}
			f.sh("(" + healthy + ") | grep -q mine")
		})
	}
}

func TestARebaseInAWorktreeOutsideCanGoOnAfterARestore(t *testing.T) {
	f, outside := newFixture(t), t.TempDir()
	f.sh(firstCommit + "git worktree add -q " + outside + "/feat")
	first := f.take()
	f.sh("cd " + outside + "/feat; echo 2 >a; git commit -qam second; " +
		"git rebase -x 'git commit -q --amend -m reworded; false' HEAD~ || true")
	wantEqual(t, notes(f.restore(first.ID)), "checkedOut .git refs/heads/feat")
	f.sh("cd " + outside + "/feat; git rebase --continue; git log feat | grep -q reworded; git fsck --no-dangling")
}

func TestWhatIsKeptKeepsTheHistoryThatItNeeds(t *testing.T) {
	for name, after := range map[string]string{
		"borrowed objects": "rm -rf .git; git clone -q --bare --shared $other .git; git config core.bare false; " +
			"git reset -q; git commit -q --allow-empty -m mine",
		"a shallow worktree outside": "git fetch -q --depth=1 file://$other main:feat; git worktree add -q $other/feat feat",
	} {
		t.Run(name, func(t *testing.T) {
			f, other := newFixture(t), t.TempDir()
			f.sh(firstCommit + "cd " + other + "; git init -q; for i in 1 2; do git commit -q --allow-empty -m $i; done")
			first := f.take()
			f.sh("other=" + other + "; " + after)
			f.restore(first.ID)
			f.sh(healthy)
		})
	}
}

func TestARepositoryThatMustStayIsNotGuttedForAFile(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.Settings.MaxFile = smallMaxFile })
	f.sh("ln -s elsewhere lib")
	first := f.take()
	f.sh("rm lib; mkdir lib; cd lib; " + largePack)
	if restored := f.restore(first.ID); !restored.Incomplete {
		t.Errorf("got %+v", restored)
	}
	f.sh("cd lib; git log; git fsck")
}

func TestALeftoverOfAFetchStopsNoRestore(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.Settings.MaxFile = config.MiB })
	f.sh(firstCommit + "truncate -s 2M .git/objects/pack/tmp_pack_a1B2c3")
	f.waitForStamps()
	first := f.take()
	f.sh("git commit -q --allow-empty -m second")
	wantEqual(t, notes(f.restore(first.ID)), "kept .git refs/heads/main")
}

func TestARestoreThatIsCutShortLosesNoCommitAndNoObject(t *testing.T) {
	f := newFixture(t)
	f.sh(firstCommit)
	f.write(".git/large", noise(1, 2*chunkSize))
	first := f.take()
	f.sh("rm .git/large; echo 2 >a; git commit -qa --amend -m mine; " + healthy)
	// With a chunk missing, the restore stops at that file, whose name sorts between "index" and "objects".
	testenv.Check(t, f.withWriteLock(t.Context(), f.project(f.by.Project.ID), false, func(d *database) error {
		large := testenv.Must(d.lookUp(testenv.Must(d.record(first.ID))(t).root, []string{".git", "large"}))(t)
		testenv.Check(t, d.exec("DELETE FROM objects WHERE hash = ?", slices.Collect(large.chunks())[1]))
		return d.commit()
	}))
	_, err := f.Restore(t.Context(), f.by, first.ID, protocol.Restore{})
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	f.sh("git fsck --no-dangling; git show :a; git log --all | grep -q mine")
}

// If an index were searched linearly, a crafted index could keep the server busy for hours.
func TestAPackIndexIsSearchedByHalves(t *testing.T) {
	index := make([]byte, 8, 4096)
	for range 256 {
		index = binary.BigEndian.AppendUint32(index, 100)
	}
	index = append(append(index, bytes.Repeat([]byte{0xff}, 99*20)...), make([]byte, 20)...)
	if packHas(index, strings.Repeat("0", 40)) {
		t.Error("it found an id that is out of order")
	}
}
