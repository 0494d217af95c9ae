// Package toolpolicy parses and applies the operator's policy for tool calls. It denies by default.
package toolpolicy

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/ext"

	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// Version is the version of the file format.
	Version = 1
	// MaxSize is the limit on the file's size in bytes.
	MaxSize  = 1 << 20
	maxRules = 2000
	// maxCost bounds the work of one condition, in CEL's units.
	maxCost = 1_000_000
)

// Policy is a file of rules. The zero value denies everything.
type Policy struct {
	Version  int       `yaml:"version"`
	Rules    []Rule    `yaml:"rules"`
	Examples []Example `yaml:"examples"`
}

// Rule matches a call if each of its keys does. A list matches if any of its entries does.
type Rule struct {
	Line    int
	Name    string               `yaml:"name"`
	Verdict protocol.Verdict     `yaml:"verdict"`
	Tool    []string             `yaml:"tool"`
	Class   []protocol.ToolClass `yaml:"class"`
	User    []string             `yaml:"user"`
	Project []string             `yaml:"project"`
	When    *string              `yaml:"when"`

	condition cel.Program
}

// Example is a call, and the verdict that the operator expects of it.
type Example struct {
	Line    int
	Tool    string           `yaml:"tool"`
	Input   map[string]any   `yaml:"input"`
	User    string           `yaml:"user"`
	Project string           `yaml:"project"`
	Expect  protocol.Verdict `yaml:"expect"`
	// Rule, if set, names the rule that must decide the call.
	Rule string `yaml:"rule"`
}

// strictness lists the verdicts, least strict first.
var strictness = []protocol.Verdict{protocol.VerdictAllow, protocol.VerdictAsk, protocol.VerdictDeny}

var (
	toolPattern = regexp.MustCompile(`^[a-z0-9_*-]+$`)
	projectID   = regexp.MustCompile(`^[a-z2-7]{16}$`)
	celEnv      = sync.OnceValues(func() (*cel.Env, error) {
		return cel.NewEnv(
			cel.Variable("input", cel.MapType(cel.StringType, cel.DynType)),
			cel.Variable("tool", cel.StringType), cel.Variable("user", cel.StringType),
			cel.CrossTypeNumericComparisons(true), ext.Strings(),
		)
	})
)

// Parse reads a policy. Its error names the file and the line.
func Parse(file string, content []byte) (*Policy, error) {
	p := &Policy{}
	if len(content) > MaxSize {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", file, MaxSize>>20)
	}
	if err := yamlfile.Decode(file, content, Version, p); err != nil {
		return nil, err
	}
	if len(p.Rules) > maxRules {
		return nil, yamlfile.Errorf(file, p.Rules[maxRules].Line, "this rule is beyond the limit of %d", maxRules)
	}
	lines := map[string]int{}
	for i := range p.Rules {
		r := &p.Rules[i]
		if err := r.prepare(); err != nil {
			return nil, yamlfile.Errorf(file, r.Line, "%v", err)
		}
		if first := lines[r.Name]; first != 0 {
			return nil, yamlfile.Errorf(file, r.Line, "the rule on line %d is named %q too: give each its own name", first, r.Name)
		}
		lines[r.Name] = r.Line
	}
	for i := range p.Examples {
		e := &p.Examples[i]
		e.Tool, e.Expect, e.Rule = normalize(e.Tool), normalize(e.Expect), strings.TrimSpace(e.Rule)
		if e.Tool == "" || !slices.Contains(strictness, e.Expect) {
			return nil, yamlfile.Errorf(file, e.Line, `an example needs a tool, and "expect" with allow, ask or deny`)
		}
	}
	return p, nil
}

func normalize[T ~string](text T) T { return T(strings.ToLower(strings.TrimSpace(string(text)))) }

func (r *Rule) prepare() error {
	r.Name, r.Verdict = strings.TrimSpace(r.Name), normalize(r.Verdict)
	switch {
	case r.Name == "" || len(r.Name) > 100 || !protocol.Printable(r.Name):
		return fmt.Errorf(`a rule needs a name of one line and up to 100 bytes, which its verdicts will carry`)
	case !slices.Contains(strictness, r.Verdict):
		return fmt.Errorf(`the rule %q needs "verdict" with allow, ask or deny, and has %.40q`, r.Name, r.Verdict)
	case isEmpty(r.Tool) || isEmpty(r.Class) || isEmpty(r.User) || isEmpty(r.Project):
		return fmt.Errorf("the rule %q has an empty list, which could mean all or none: fill it, or remove the key", r.Name)
	}
	for i := range r.Tool {
		r.Tool[i] = normalize(r.Tool[i])
		if !toolPattern.MatchString(r.Tool[i]) {
			return fmt.Errorf(`%.80q is not a tool's name: write one like git_push or "git_*", and several as [a, b]`, r.Tool[i])
		}
	}
	for i := range r.Class {
		r.Class[i] = normalize(r.Class[i])
		if !slices.Contains(protocol.ToolClasses, r.Class[i]) {
			return fmt.Errorf("%.80q is not a class: use one of %v", r.Class[i], protocol.ToolClasses)
		}
	}
	for i := range r.User {
		r.User[i] = strings.TrimSpace(r.User[i])
		if r.User[i] == "" || strings.ContainsAny(r.User[i], ",*") {
			return fmt.Errorf("%.80q is not a user's name: write several as [a, b], and for everyone leave the key out", r.User[i])
		}
	}
	for i, project := range r.Project {
		// A project's name is not accepted, because any user could give their own project a name that a rule allows.
		r.Project[i] = path.Clean(strings.TrimSpace(project))
		if !path.IsAbs(r.Project[i]) && !projectID.MatchString(r.Project[i]) {
			return fmt.Errorf(`%.80q is not a project's full path or id: see "carrel project ls"`, project)
		}
	}
	return r.compile()
}

func isEmpty[T any](list []T) bool { return list != nil && len(list) == 0 }

func (r *Rule) compile() error {
	if r.When == nil {
		return nil
	}
	env, err := celEnv()
	if err != nil {
		return err
	}
	tree, issues := env.Compile(*r.When)
	if issues.Err() != nil {
		return fmt.Errorf("the condition of %q is not valid CEL: %.300s", r.Name, issues.Errors()[0].Message)
	}
	if !tree.OutputType().IsAssignableType(cel.BoolType) {
		return fmt.Errorf("the condition of %q gives %v, and must give true or false", r.Name, tree.OutputType())
	}
	r.condition, err = env.Program(tree, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize))
	return err
}
