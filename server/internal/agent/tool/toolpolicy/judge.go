package toolpolicy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Default stands for the rule of a call that none matches.
const Default = "(default)"

// Call is what a policy judges.
type Call struct {
	Tool  string
	Class protocol.ToolClass
	User  string
	// Project holds its id and its path.
	Project []string
	Input   map[string]any
}

// Decision is a verdict, and how it came about.
type Decision struct {
	Verdict protocol.Verdict `json:"verdict"`
	Rule    string           `json:"rule"`
	Reason  string           `json:"reason"`
	// Steps says what each rule made of the call.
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

// Judge gives the strictest verdict among the rules that match. A condition that cannot
// be evaluated grants nothing, and still holds back what another rule would grant.
func (p *Policy) Judge(c Call) Decision {
	d := Decision{Verdict: protocol.VerdictDeny, Rule: Default, Reason: "no rule of the policy allows it", Steps: []Step{}}
	var strictest Step
	granted := false
	for _, r := range p.Rules {
		step := Step{Rule: r.Name, Line: r.Line, Verdict: r.Verdict, Why: r.mismatch(c)}
		if step.Why == "" {
			holds, err := r.evaluate(c)
			switch step.Matches = holds; {
			case err != nil:
				step.Matches, step.Why = r.Verdict != protocol.VerdictAllow, fmt.Sprintf("its condition could not be evaluated (%.200v)", err)
			case !holds:
				step.Why = "its condition is false"
			case r.Verdict == protocol.VerdictAllow && c.Class == protocol.ClassDestructive && !slices.Contains(r.Tool, c.Tool):
				step.Matches, step.Why = false, "a destructive tool is allowed only by a rule that names it"
				d.Reason = fmt.Sprintf("the rule %q does not count: %s", r.Name, step.Why)
			default:
				granted = true
			}
		}
		if d.Steps = append(d.Steps, step); step.Matches && slices.Index(strictness, step.Verdict) > slices.Index(strictness, strictest.Verdict) {
			strictest = step
		}
	}
	if granted || strictest.Verdict == protocol.VerdictDeny {
		d.Verdict, d.Rule = strictest.Verdict, strictest.Rule
		if d.Reason = fmt.Sprintf("the rule %q says %s", d.Rule, d.Verdict); strictest.Why != "" {
			d.Reason += ", since " + strictest.Why
		}
	}
	return d
}

// mismatch names the first key that a call does not fit, if any.
func (r Rule) mismatch(c Call) string {
	switch {
	case !matchesAny(r.Tool, func(pattern string) bool {
		matched, _ := path.Match(pattern, c.Tool) // A star is all that a pattern can hold.
		return matched
	}):
		return "it is for another tool"
	case !matchesAny(r.Class, func(class protocol.ToolClass) bool { return class == c.Class }):
		return "it is for another class"
	// Names that differ in letter case may be two people, or one who was mistyped.
	case !matchesAny(r.User, func(user string) bool {
		return user == c.User || r.Verdict == protocol.VerdictDeny && strings.EqualFold(user, c.User)
	}):
		return "it is for another user"
	case !matchesAny(r.Project, func(project string) bool { return slices.Contains(c.Project, project) }):
		return "it is for another project"
	}
	return ""
}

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
	} else if holds, ok := value.Value().(bool); ok {
		return holds, nil
	}
	return false, fmt.Errorf("it gave a %s", value.Type().TypeName())
}
