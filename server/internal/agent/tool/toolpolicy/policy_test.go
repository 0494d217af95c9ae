package toolpolicy

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
	"github.com/carrel-dev/carrel/server/protocol"
)

var push = Call{
	Tool: "git_push", Class: protocol.ClassMutating, User: "alice", Project: []string{"abcdefghijklmnop", "/srv/app"},
	Input: map[string]any{"branch": "main", "count": 3.0},
}

func parse(t interface{ Fatal(...any) }, rules ...string) *Policy {
	text := "rules: ["
	for i, rule := range rules {
		text += fmt.Sprintf("{name: r%d, verdict: %s},", i, rule)
	}
	p, err := Parse("f", []byte(text+"]"))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestEachVerdictNamesItsRule(t *testing.T) {
	const forty = `"0123456789012345678901234567890123456789".split("")`
	const endless = `'[1,2,3,4,5,6,7,8,9,10].all(a, ` + forty + `.all(b, ` + forty + `.all(c, ` + forty + `.all(d, b + c + d != ""))))'`
	for rules, want := range map[string]string{
		"ALLOW, Tool: GIT_*, class: Mutating, user: alice, project: /srv/app/": "allow r0",
		"allow, project: abcdefghijklmnop, when: input.count <= 3":             "allow r0",
		"allow, tool: git_pus":                     "deny (default)",
		"allow, class: [read-only, additive]":      "deny (default)",
		"allow, user: Alice":                       "deny (default)",
		"allow, project: /srv":                     "deny (default)",
		"allow | deny, user: Alice":                "deny r1",
		"allow | ask | allow":                      "ask r1",
		"ask | deny, when: input.branch == 'dev'":  "ask r0",
		"deny, when: input.branch == 'main' | ask": "deny r0",
		// A rule whose condition fails allows nothing, and still restricts.
		"allow, when: input.none == 1":         "deny (default)",
		"allow, when: input.branch":            "deny (default)",
		"allow, when: " + endless:              "deny (default)",
		"ask, when: input.none == 1":           "deny (default)",
		"allow, when: input.none == 1 | allow": "allow r1",
		"allow | ask, when: input.none == 1":   "ask r1",
		"allow | deny, when: input.none == 1":  "deny r1",
	} {
		if d := parse(t, strings.Split(rules, " | ")...).Judge(push); string(d.Verdict)+" "+d.Rule != want {
			t.Errorf("%s: got %+v, want %s", rules, d, want)
		}
	}
}

func TestNoRuleLoosensAnotherAndOrderDoesNotCount(t *testing.T) {
	rule := rapid.Custom(func(t *rapid.T) string {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "") }
		return pick("allow", "allow", "ask", "deny") + pick("", ", tool: '*'", ", tool: git_*", ", tool: git_push", ", tool: other") +
			pick("", ", class: destructive") + pick("", "", ", user: bob", ", when: input.none", ", when: input.count > 1")
	})
	rapid.Check(t, func(t *rapid.T) {
		rules, call := rapid.SliceOfN(rule, 0, 5).Draw(t, "rules"), push
		call.Class = rapid.SampledFrom(protocol.ToolClasses).Draw(t, "class")
		got := parse(t, rules...).Judge(call).Verdict
		if shuffled := parse(t, rapid.Permutation(rules).Draw(t, "order")...).Judge(call).Verdict; shuffled != got {
			t.Fatalf("%s in one order, and %s in another", got, shuffled)
		}
		for _, one := range rules {
			alone := parse(t, one).Judge(call)
			if alone.Rule != Default && slices.Index(strictness, got) < slices.Index(strictness, alone.Verdict) {
				t.Fatalf("%s, though %q says %s", got, one, alone.Verdict)
			}
		}
		named := slices.ContainsFunc(rules, func(r string) bool { return strings.HasPrefix(r, "allow, tool: git_push") })
		if got == protocol.VerdictAllow && call.Class == protocol.ClassDestructive && !named {
			t.Fatal("a destructive tool was allowed by a wildcard")
		}
	})
}

func TestARuleThatCouldMeanTwoThingsIsRefused(t *testing.T) {
	for rule, want := range map[string]string{
		"verdict: allow":                         "needs a name",
		"name: a":                                "allow, ask or deny",
		"name: ok, verdict: ask":                 "line 2 is named",
		"name: a, verdict: deny, tool: []":       "empty list",
		"name: a, verdict: deny, tool: 'a, b'":   "not a tool's name",
		"name: a, verdict: deny, user: '*'":      "leave the key out",
		"name: a, verdict: deny, class: delete":  "not a class",
		"name: a, verdict: allow, project: app":  "full path or id",
		"name: a, verdict: allow, when: ''":      "not valid CEL",
		"name: a, verdict: allow, when: x == 1":  "undeclared reference",
		"name: a, verdict: allow, when: user":    "true or false",
		"name: a, verdict: allow, unless: 'yes'": "unknown key",
	} {
		_, err := Parse("f", []byte("rules:\n- {name: ok, verdict: allow}\n- {"+rule+"}"))
		if err == nil || !strings.HasPrefix(err.Error(), "f:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", rule, err)
		}
	}
}

func TestABadEditLeavesTheLastGoodPolicyAndRemovingTheFileLeavesNone(t *testing.T) {
	dir, changes := t.TempDir(), 0
	open := func() *Source {
		onChange := func([]byte, error) { changes++ }
		return &Source{File: filepath.Join(dir, "policy"), LastGood: filepath.Join(dir, "good"), OnChange: onChange}
	}
	s := open()
	for i, step := range []struct {
		content          string
		restart, trouble bool
		want             protocol.Verdict
	}{
		{content: "rules: [{name: a, verdict: ask}]", want: protocol.VerdictAsk},
		{content: "rules: [{name: a, verdict: allow}", trouble: true, want: protocol.VerdictAsk},
		{content: "version: 2", restart: true, trouble: true, want: protocol.VerdictAsk},
		{content: strings.Repeat("#", MaxSize+1), trouble: true, want: protocol.VerdictAsk},
		{want: protocol.VerdictDeny},
		{content: "[", restart: true, trouble: true, want: protocol.VerdictDeny},
	} {
		_ = os.Remove(s.File)
		if step.content != "" {
			_ = os.WriteFile(s.File, []byte(step.content), 0o600)
		}
		if step.restart {
			s = open()
		}
		_, _ = s.Current()
		if p, err := s.Current(); p.Judge(push).Verdict != step.want || (err != nil) != step.trouble || changes != i+1 {
			t.Errorf("step %d: got %+v and %v, after %d changes", i, p, err, changes)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("rules: [{name: a, verdict: allow, tool: git_*, when: input.count > 1}]\nexamples: [{tool: a, expect: deny}]")
	f.Fuzz(func(t *testing.T, text string) {
		call := push
		call.Class = protocol.ClassDestructive
		if p, err := Parse("f", []byte(text)); err == nil && p.Judge(call).Verdict == protocol.VerdictAllow &&
			!slices.ContainsFunc(p.Rules, func(r Rule) bool { return slices.Contains(r.Tool, call.Tool) }) {
			t.Error("a destructive tool was allowed by a wildcard")
		}
	})
}
