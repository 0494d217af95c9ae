package toolpolicy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Default is the rule name in a Decision that no rule made.
const Default = "(default)"

// Call is what a policy judges.
type Call struct {
	Tool  string
	Class protocol.ToolClass
	User  string
	// Project holds the project's id and its path. A rule may name either.
	Project []string
	Input   map[string]any
}

// Decision is a verdict, and how it came about.
type Decision struct {
	Verdict protocol.Verdict `json:"verdict"`
	Rule    string           `json:"rule"`
	Reason  string           `json:"reason"`
	// Steps says how each rule applied to the call.
	Steps []Step `json:"steps"`
}

// Step is one rule's part in a Decision.
type Step struct {
	Rule    string           `json:"rule"`
	Line    int              `json:"line"`
	Verdict protocol.Verdict `json:"verdict"`
	Matches bool             `json:"matches"`
	Why     string           `json:"why,omitempty"`
}

// Judge returns the strictest verdict among the rules that match. A rule whose condition cannot be evaluated
// never allows a call. If that rule asks or denies, it still restricts what another rule allows.
func (p *Policy) Judge(c Call) Decision {
	d := Decision{Verdict: protocol.VerdictDeny, Rule: Default, Reason: "no rule of the policy allows it", Steps: []Step{}}
	var strictest Step
	granted := false
	for _, r := range p.Rules {
		step := Step{Rule: r.Name, Line: r.Line, Verdict: r.Verdict, Why: r.mismatch(c)}
		if step.Why == "" {
			holds, err := r.evaluate(c)
			step.Matches = holds
			switch {
			case err != nil:
				step.Matches = r.Verdict != protocol.VerdictAllow
				step.Why = fmt.Sprintf("its condition could not be evaluated (%.200v)", err)
			case !holds:
				step.Why = "its condition is false"
			case r.Verdict == protocol.VerdictAllow && c.Class == protocol.ClassDestructive && !slices.Contains(r.Tool, c.Tool):
				step.Matches, step.Why = false, "a destructive tool is allowed only by a rule that names it"
				d.Reason = fmt.Sprintf("the rule %q does not count: %s", r.Name, step.Why)
			default:
				granted = true
			}
		}
		d.Steps = append(d.Steps, step)
		if step.Matches && slices.Index(strictness, step.Verdict) > slices.Index(strictness, strictest.Verdict) {
			strictest = step
		}
	}
	if granted || strictest.Verdict == protocol.VerdictDeny {
		d.Verdict, d.Rule = strictest.Verdict, strictest.Rule
		d.Reason = fmt.Sprintf("the rule %q says %s", d.Rule, d.Verdict)
		if strictest.Why != "" {
			d.Reason += ", since " + strictest.Why
		}
	}
	return d
}

// mismatch describes the first of the rule's keys that the call does not match. It returns "" if all match.
func (r Rule) mismatch(c Call) string {
	switch {
	case !matchesAny(r.Tool, func(pattern string) bool {
		matched, _ := path.Match(pattern, c.Tool) // The only special character allowed is *, so no pattern is malformed.
		return matched
	}):
		return "it is for another tool"
	case !matchesAny(r.Class, func(class protocol.ToolClass) bool { return class == c.Class }):
		return "it is for another class"
		// Names that differ only in case may be two people or a typo. So a rule that denies ignores case, and no other rule does.
	case !matchesAny(r.User, func(user string) bool {
		return user == c.User || r.Verdict == protocol.VerdictDeny && strings.EqualFold(user, c.User)
	}):
		return "it is for another user"
	case !matchesAny(r.Project, func(project string) bool { return slices.Contains(c.Project, project) }):
		return "it is for another project"
	}
	return ""
}

// matchesAny is true for a nil list, which is a key that the rule leaves out.
func matchesAny[T any](list []T, test func(T) bool) bool {
	return list == nil || slices.ContainsFunc(list, test)
}

func (r Rule) evaluate(c Call) (bool, error) {
	if r.condition == nil {
		return true, nil
	}
	value, _, err := r.condition.Eval(map[string]any{"input": c.Input, "tool": c.Tool, "user": c.User})
	if err != nil {
		return false, err
	}
	if holds, ok := value.Value().(bool); ok {
		return holds, nil
	}
	return false, fmt.Errorf("it gave a %s", value.Type().TypeName())
}
