package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/carrel-dev/carrel/server/internal/agent/tool/pack"
	"github.com/carrel-dev/carrel/server/internal/agent/tool/toolpolicy"
	"github.com/carrel-dev/carrel/server/internal/api"
	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
	"github.com/carrel-dev/carrel/server/protocol"
)

func policyCommand(g *globals) *cobra.Command {
	var file string
	var call toolpolicy.Example
	check := g.withLocalPacks(&cobra.Command{
		Use: "check [TOOL [NAME=VALUE...]]", Short: "Run the policy's examples, or explain its verdict on one call",
	}, func(s localPacks, args []string) error {
		file := cmp.Or(file, s.PolicyFile())
		content, err := yamlfile.Read(file, toolpolicy.MaxSize)
		if err != nil {
			return fmt.Errorf("with no policy, every call is denied: %w", err)
		}
		policy, err := toolpolicy.Parse(file, content)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			return s.runExamples(file, policy)
		}
		call.Tool = args[0]
		return s.explain(policy, call, args[1:])
	})
	check.Flags().StringVar(&file, "file", "", "check this `file` instead of the installed policy")
	check.Flags().StringVar(&call.User, "user", "", "evaluate a call by the user of this `name` (default \""+api.LocalUser+"\")")
	check.Flags().StringVar(&call.Project, "project", "", "evaluate a call in the project of this `path or id`")
	check.Flags().Var(jsonObject{&call.Input}, "input", "the call's input, as an object")
	return group("policy", "Test the policy for tools", check)
}

// evaluate parses a call as the gateway does, defaults included, and returns the policy's decision.
func (s localPacks) evaluate(policy *toolpolicy.Policy, call toolpolicy.Example, words []string) (toolpolicy.Decision, error) {
	p, t, err := s.Find(call.Tool)
	if errors.Is(err, pack.ErrMissing) {
		return toolpolicy.Decision{}, fmt.Errorf("no installed pack has a tool %.64q", call.Tool)
	} else if err != nil {
		return toolpolicy.Decision{}, err
	}
	input, err := t.ReadInput(call.Input, words)
	if err == nil {
		_, err = p.Command(t, input)
	}
	if err != nil {
		return toolpolicy.Decision{}, fmt.Errorf("the input of %s is invalid: %w", t.Name, err)
	}
	return policy.Judge(toolpolicy.Call{
		Tool: t.Name, Class: t.Class, User: cmp.Or(call.User, api.LocalUser), Project: []string{call.Project}, Input: input,
	}), nil
}

func (s localPacks) explain(policy *toolpolicy.Policy, call toolpolicy.Example, words []string) error {
	d, err := s.evaluate(policy, call, words)
	if err != nil {
		return err
	}
	lines := []string{fmt.Sprintf("%s: %s.", d.Verdict, d.Reason)}
	for _, step := range d.Steps {
		matches := "does not match"
		if step.Matches {
			matches = "matches"
		}
		line := fmt.Sprintf("  line %d, %q (%s) %s: %s", step.Line, step.Rule, step.Verdict, matches, step.Why)
		lines = append(lines, strings.TrimSuffix(line, ": "))
	}
	return s.print(d, strings.Join(lines, "\n"))
}

func (s localPacks) runExamples(file string, policy *toolpolicy.Policy) error {
	failures := []string{}
	for _, e := range policy.Examples {
		d, err := s.evaluate(policy, e, nil)
		if err == nil && (d.Verdict != e.Expect || cmp.Or(e.Rule, d.Rule) != d.Rule) {
			err = fmt.Errorf("expected %s, and got %s: %s", expectation(e.Expect, e.Rule), d.Verdict, d.Reason)
		}
		if err != nil {
			failures = append(failures, yamlfile.Errorf(file, e.Line, "%v", err).Error())
		}
	}
	warnings := s.unknownTools(file, policy)
	for _, warning := range warnings {
		warn(warning)
	}
	summary := fmt.Sprintf("%s: rules: %d. Examples: %d, of which %d failed.", file, len(policy.Rules), len(policy.Examples), len(failures))
	report := map[string]any{
		"ok": len(failures) == 0, "rules": len(policy.Rules), "examples": len(policy.Examples), "failures": failures, "warnings": warnings,
	}
	if err := s.print(report, strings.Join(append(failures, summary), "\n")); err != nil || len(failures) > 0 {
		return exitError{exitFailure, err}
	}
	return nil
}

func expectation(verdict protocol.Verdict, rule string) string {
	if rule == "" {
		return string(verdict)
	}
	return fmt.Sprintf("%s by the rule %q", verdict, rule)
}

// unknownTools warns of each tool that a rule names and no pack has. A mistyped name would leave a deny rule with
// no effect.
func (s localPacks) unknownTools(file string, policy *toolpolicy.Policy) []string {
	warnings := []string{}
	for _, rule := range policy.Rules {
		for _, name := range rule.Tool {
			if _, _, err := s.Find(name); errors.Is(err, pack.ErrMissing) && !strings.Contains(name, "*") {
				warnings = append(warnings, yamlfile.Errorf(file, rule.Line, "no installed pack has a tool %q", name).Error())
			}
		}
	}
	return warnings
}
