//go:build linux

package worktree

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func TestACallIsFoundBehindAnyOfGitsOwnOptions(t *testing.T) {
	value := rapid.SampledFrom([]string{"worktree", "prune", "-C", "--help", "a=b", ""})
	option := rapid.Custom(func(t *rapid.T) []string {
		if rapid.Bool().Draw(t, "alone") {
			return []string{rapid.SampledFrom([]string{"-p", "--bare", "--git-dir=worktree"}).Draw(t, "flag")}
		}
		return []string{rapid.SampledFrom(takesValue).Draw(t, "option"), value.Draw(t, "value")}
	})
	rapid.Check(t, func(t *rapid.T) {
		globals, args := slices.Concat(rapid.SliceOf(option).Draw(t, "globals")...), rapid.SliceOf(value).Draw(t, "args")
		c, ok := parseInvocation(slices.Concat(globals, []string{"worktree", "prune"}, args))
		if !ok || c.action != "prune" || !slices.Equal(c.globals, globals) || !slices.Equal(c.args, args) {
			t.Fatalf("got %+v, %v", c, ok)
		}
		if c, ok := parseInvocation(slices.Concat(globals, []string{"log", "worktree"}, args)); ok {
			t.Fatalf("took git log for %+v", c)
		}
	})
}

func TestCleansOptionXIsRecognised(t *testing.T) {
	for line, want := range map[string]bool{
		"-fdX": true, "dir -f -X": true, "-Xe a": true, "--exclude=a -X": true, "-ea -X": true, "--quiet -X": true,
		"-fdx": false, "-eX": false, "-fe -X": false, "--excl -X": false, "-- -X": false, "X": false,
	} {
		if got := (invocation{args: strings.Fields(line)}).onlyIgnored(); got != want {
			t.Errorf("%s: got %v", line, got)
		}
	}
}

func FuzzParseCall(f *testing.F) {
	f.Add("-C a worktree prune -nv --expire --no-dry-run")
	f.Add("worktree add -fb x --reason y -- - z")
	f.Add("-fe -X --exclude a -dX -- b")
	f.Fuzz(func(t *testing.T, line string) {
		words := strings.Split(line, " ")
		if (invocation{args: words}).onlyIgnored() && !strings.Contains(line, "X") {
			t.Fatal("found an -X")
		}
		c, ok := parseInvocation(words)
		if ok && !slices.Equal(slices.Concat(c.globals, []string{"worktree", c.action}, c.args), words) || len(c.operands()) > len(c.args) {
			t.Fatalf("got %+v", c)
		}
		// What is passed on to git must not be able to undo its --dry-run.
		p, _ := parsePruneOptions(c.args)
		for _, word := range p.expiry {
			if !strings.HasPrefix(word, "--no-e") && (!strings.HasPrefix(word, "--e") || !strings.Contains(word, "=")) {
				t.Fatalf("%q is passed on", word)
			}
		}
	})
}
