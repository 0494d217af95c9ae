//go:build linux

package checkpoint

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (f *fixture) changed(from, to string) (paths []string) {
	for _, c := range testenv.Must(f.Changes(f.t.Context(), f.by, from, to))(f.t).Changes {
		paths = append(paths, c.Path)
	}
	return paths
}

func (f *fixture) revert(turn string) protocol.Restored {
	f.t.Helper()
	return testenv.Must(f.Revert(f.t.Context(), f.by, turn, protocol.Revert{}))(f.t)
}

func TestATurnEndsWhereItEnded(t *testing.T) {
	f := newFixture(t)
	testenv.Must(f.Take(t.Context(), f.by, protocol.CauseAuto, ""))(t)
	turn := f.turn(func() {
		testenv.Check(t, f.EndTurn(t.Context(), f.by, "another conversation", false))
		f.write("agent's", "1")
	})
	f.write("user's", "1")
	wantEqual(t, f.changed(turn.ID, protocol.Present), "agent's", "user's")
	wantEqual(t, []int{len(f.timeline().Checkpoints)}, 3)

	// Neither a second EndTurn nor the thinning of old checkpoints changes the turn's end.
	testenv.Check(t, f.EndTurn(t.Context(), f.by, "a conversation", false))
	f.Advance(25 * time.Hour)
	f.Expire(t.Context())
	end := func() string { return testenv.Must(f.Detail(t.Context(), f.by.Project.ID, turn.ID))(t).Checkpoint.End }
	wantEqual(t, f.changed(turn.ID, end()), "agent's")

	f.write("more", "1")
	testenv.Check(t, f.EndTurn(t.Context(), f.by, "a conversation", true))
	wantEqual(t, f.changed(turn.ID, end()), "agent's", "more", "user's")
	testenv.Check(t, f.Remove(t.Context(), f.by, end()))
	wantEqual(t, []string{end()}, "")
}

func TestUndoingATurnKeepsLaterEdits(t *testing.T) {
	f := newFixture(t)
	f.write("both", "1\n2\n3\n4\n", "deleted/a", "1", "edited", "1", "later", "1", "script", "1")
	turn := f.turn(func() {
		f.remove("deleted")
		f.write("both", "agent\n2\n3\n4\n", "edited", "2", "added/a", "1", "added/b", "1", "alone/a", "1")
		f.sh("chmod +x script")
	})
	f.write("both", "agent\nuser\n3\n4\n5\n", "later", "2", "added/mine", "1", "script", "2")
	f.remove("added/b")
	before, reverted := f.state(), f.revert(turn.ID)
	wantEqual(t, []string{f.sh("find . -type f -printf '%p %m ' -exec sh -c 'echo $(cat $0)' {} ';' | sort; ls -d */")},
		"./added/mine 644 1\n./both 644 1 user 3 4 5\n./deleted/a 644 1\n./edited 644 1\n./later 644 2\n./script 644 2\nadded/\ndeleted/")
	if again := f.revert(turn.ID); again.Written+again.Removed > 0 {
		t.Errorf("a second press did %+v", again)
	}
	f.restore(reverted.Undo)
	f.wantState(before)
	_, err := f.Revert(t.Context(), f.by, reverted.Undo, protocol.Revert{})
	_ = testenv.Refused(t, err, protocol.CodeInvalid)
}

func TestAClashChangesNothingUnlessItIsKept(t *testing.T) {
	f := newFixture(t)
	f.write("line", "1\n", "binary", "\x001\n2\n3\n", "clean", "1", "gone", "1")
	turn := f.turn(func() { f.write("line", "2\n", "binary", "\x00a\n2\n3\n", "clean", "2", "gone", "2", "new", "1\n2\n") })
	f.write("line", "3\n", "binary", "\x00a\n2\nb\n", "new", "1\nmine\n2\n")
	f.remove("gone")
	before := f.state()
	_, err := f.Revert(t.Context(), f.by, turn.ID, protocol.Revert{})
	_ = testenv.Refused(t, err, protocol.CodeConflict)
	f.wantState(before)
	reverted := testenv.Must(f.Revert(t.Context(), f.by, turn.ID, protocol.Revert{KeepClashes: true}))(t)
	wantEqual(t, reverted.Clashes, "binary", "gone", "line", "new")
	if wrong := differences(f.state(), before); len(wrong) != 1 || f.read("clean") != "1" {
		t.Error(wrong)
	}
}

func TestUndoingATurnTakesBackItsCommitsUnlessOthersFollow(t *testing.T) {
	f := newFixture(t)
	f.sh(firstCommit)
	turn := f.turn(func() { f.sh("echo 2 >a; git commit -qam agent; git config a.agent 1") })
	f.sh("echo 1 >b; touch a; git status; echo b >.git/description")
	reverted := f.revert(turn.ID)
	wantEqual(t, notes(reverted), "kept .git refs/heads/main")
	wantEqual(t, []string{f.sh("git log --format=%s; git status -s; cat .git/description; git config a.agent || true")},
		"first\n?? b\nb")

	f.restore(reverted.Undo)
	f.sh("git add b; git commit -qm user")
	wantEqual(t, notes(f.revert(turn.ID)), "builtOn .git")
	wantEqual(t, []string{f.sh("git log --format=%s; git status -s; git fsck --no-dangling"), f.read("a")},
		"user\nagent\nfirst\n M a", "1\n")
}

func TestTurnsAreUndoneInGitOneAfterAnother(t *testing.T) {
	f := newFixture(t)
	f.sh(firstCommit)
	var turns []string
	for _, work := range []string{"echo 2 >a; git commit -qam second", "echo 3 >a; git commit -qam third", "git mv a b"} {
		turns = append(turns, f.turn(func() { f.sh(work) }).ID)
	}
	for i, want := range []string{"third", "second", "first"} {
		f.sh("touch -d 2001-01-01 *; git status")
		f.revert(turns[2-i])
		wantEqual(t, []string{f.sh("git log -1 --format=%s; git status -s")}, want)
	}
	if again := f.revert(turns[0]); len(again.Git) > 0 || again.Written+again.Removed > 0 {
		t.Errorf("a second press did %+v", again)
	}
}

func TestUndoingATurnKeepsLaterWorkInGit(t *testing.T) {
	for name, c := range map[string]struct{ later, check string }{
		"staged":         {"echo mine >b; git add b; rm b", "git show :b"},
		"in a submodule": {"git -C sub commit -q --allow-empty -m mine", "git -C sub log -1 --format=%s"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.sh(firstCommit + "git -c protocol.file.allow=always submodule -q add $PWD sub; git commit -qm sub")
			turn := f.turn(func() { f.sh("echo 2 >a; git commit -qam agent") })
			f.sh(c.later)
			f.revert(turn.ID)
			wantEqual(t, []string{f.read("a"), f.sh(c.check)}, "1\n", "mine")
		})
	}
}

func TestUndoingATurnSaysThatItCannotReadAReftable(t *testing.T) {
	f := newFixture(t)
	f.write(".git/HEAD", "ref: refs/heads/.invalid\n", ".git/refs/heads", "", ".git/objects/info/packs", "",
		".git/reftable/tables.list", "1")
	turn := f.turn(func() { f.write(".git/reftable/tables.list", "2") })
	f.write(".git/FETCH_HEAD", "")
	if reverted := f.revert(turn.ID); !reverted.Incomplete || !slices.Equal(notes(reverted), []string{"lacking .git"}) {
		t.Errorf("got %+v", reverted)
	}
}

func TestRestoringWhatOneStepChangedLeavesTheRest(t *testing.T) {
	f := newFixture(t)
	f.write("dir/listed", "1", "dir/other", "1")
	turn := f.turn(func() { f.write("dir/listed", "2", "added", "2") })
	f.write("dir/listed", "3", "dir/other", "3", "added", "3")
	testenv.Must(f.Restore(t.Context(), f.by, turn.ID, protocol.Restore{ChangedBy: turn.End}))(t)
	wantEqual(t, []string{f.read("dir/listed"), f.read("dir/other"), f.read("added")}, "1", "3", "")
}

func TestEditsToOtherLinesMergeAndOverlappingOnesDoNot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var base, ours, theirs, both strings.Builder
		for i, edit := range rapid.SliceOfN(rapid.IntRange(0, 5), 1, 300).Draw(t, "edits") {
			line, changed, kept := fmt.Sprintln("line", i), strings.Repeat(fmt.Sprintln("changed", i), edit%2), fmt.Sprintln("kept", i)
			texts := [][]string{{changed, line}, {line, changed}, {changed, changed}}[edit/2]
			base.WriteString(line + kept)
			ours.WriteString(texts[0] + kept)
			theirs.WriteString(texts[1] + kept)
			both.WriteString(changed + kept)
		}
		if got, clean := mergeLines(base.String(), ours.String(), theirs.String()); !clean || got != both.String() {
			t.Errorf("got %q, %v", got, clean)
		}
		if again, _ := mergeLines(base.String(), both.String(), theirs.String()); again != both.String() {
			t.Errorf("a second merge gave %q", again)
		}
	})
	// A line that has come back already does not come twice, though an edit touches it.
	if got, _ := mergeLines("a\nb\n", "a\nback\nmine\n", "a\nback\nb\n"); got != "a\nback\nmine\n" {
		t.Errorf("got %q", got)
	}
	for _, texts := range [][3]string{
		{"a\nb\n", "A\nB\n", "b\n"}, {"a\n", "b\n", "c\n"}, {"a\nb\n", "a\nmine\nb\n", ""}, {"a\n", "a\nmine\n", "a"},
	} {
		if got, clean := mergeLines(texts[0], texts[1], texts[2]); clean {
			t.Errorf("%q gave %q", texts, got)
		}
	}
}

func TestAnEditInATurnsBlockIsNotMovedToItsNeighbour(t *testing.T) {
	const added, old = "@Test\nvoid added() {\n}\n", "@Test\nvoid old() {\n}\n"
	for _, texts := range [][3]string{
		{added + old, strings.Replace(added, "@Test\n", "@Test\n@Disabled\n", 1) + old, old},
		{added + old, strings.Replace(added, "@Test\n", "@Slow\n", 1) + old, old},
		{"x", "ab", "a"},
	} {
		if got, clean := mergeLines("class {\n"+texts[0], "class {\n"+texts[1], "class {\n"+texts[2]); clean {
			t.Errorf("%q gave %q", texts, got)
		}
	}
	if got, _ := mergeLines(old+added, "mine\n"+old+added+"mine\n", old); got != "mine\n"+old+"mine\n" {
		t.Errorf("got %q", got)
	}
}

func FuzzMergeLines(f *testing.F) {
	f.Add("a\nb\nc\n", "x\nb\nc\n", "a\nb\ny")
	f.Fuzz(func(t *testing.T, base, now, goal string) {
		merged, clean := mergeLines(base, now, goal)
		lines := slices.Collect(strings.Lines(merged))
		for line := range strings.Lines(now) {
			if clean && !slices.Contains(slices.Collect(strings.Lines(base)), line) && !slices.Contains(lines, line) {
				t.Errorf("%q is not in %q", line, merged)
			}
		}
		if got, clean := mergeLines(base, base, goal); !clean || got != goal {
			t.Errorf("with no later edit it gave %q", got)
		}
	})
}
