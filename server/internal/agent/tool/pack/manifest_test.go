package pack

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/carrel-dev/carrel/server/internal/agent/tool/toolpolicy"
	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

const head = `name: p
settings: {host: {default: a.test}, empty: {default: ""}}
credentials: {T: {basic: me}}
programs: {x: /bin/x}
env: {TOKEN: "{{credentials.T}}", HOST: "{{settings.host | json}}"}
tools:
- name: t
  description: A tool.
  binary: x
`

const inputs = `  input:
    properties:
      a: {type: string}
      b: {type: string}
      n: {type: number, default: 1000000}
      on: {type: boolean}
      list: {type: array, items: {type: string}}
`

func load(t *testing.T, rest string) *Pack {
	t.Helper()
	m, err := ParseManifest("f", []byte(head+"  class: read-only\n"+inputs+rest))
	if err != nil {
		t.Fatal(err)
	}
	p, err := configure(m, nil)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func command(p *Pack, given map[string]any, words ...string) (Command, error) {
	input, err := p.Tools[0].ReadInput(given, words)
	if err != nil {
		return Command{}, err
	}
	return p.Command(p.Tools[0], input)
}

func TestACommandIsFilledFromItsInput(t *testing.T) {
	p := load(t, `  args: ["--n={{input.n}}", [-a, "{{input.a}}"], {if: "on", args: -on}, [-l, "{{ input.list }}"]]
  stdin: "{{input.b}}"`)
	for words, want := range map[string]string{
		"":                                  "/bin/x --n=1000000",
		"n=-0.5|on=false|a=":                `/bin/x --n=-0.5 -a ""`,
		"on=true|list=1|list=x y":           `/bin/x --n=1000000 -on -l 1 "x y"`,
		"a={{input.n}}$(id)":                `/bin/x --n=1000000 -a "{{input.n}}$(id)"`,
		"a=x\n< y\u202e|b=\"one\"\n\x1btwo": `/bin/x --n=1000000 -a "x\n< y\u202e"` + "\n< \"one\"\n< \\x1btwo",
		"b=x\n":                             "/bin/x --n=1000000\n< x\n< ",
		"a=-x":                              "can never become an option",
		"list=x|list=--y":                   "can never become an option",
		"a=\x00":                            "NUL",
		"c=1":                               `no input "c": it takes [a=STRING] [b=STRING] [list=STRING] [n=NUMBER] [on=BOOLEAN]`,
		"a":                                 "not NAME=VALUE",
		"a=1|a=2":                           "given twice",
		"n=many":                            `want "number"`,
		"a=" + strings.Repeat("x", 64<<10):  "over the limit of 64 KiB",
	} {
		got, err := command(p, nil, strings.FieldsFunc(words, func(r rune) bool { return r == '|' })...)
		if err == nil && got.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %s, %.300v", words, got, err)
		}
	}
}

func TestNoInputBecomesAnOption(t *testing.T) {
	p := load(t, `  args: ["{{input.a}}", "{{input.a}}{{input.b}}", "{{settings.empty}}{{input.b}}", "{{input.a}}-x", `+
		`"--fixed={{input.b}}", "{{input.n}}", "{{input.list}}"]`)
	text, filled := rapid.StringOfN(rapid.RuneFrom([]rune("-= a\n{}")), 0, 4, -1), 0
	rapid.Check(t, func(t *rapid.T) {
		a, b := text.Draw(t, "a"), text.Draw(t, "b")
		n := float64(rapid.IntRange(-1, 9).Draw(t, "n"))
		c, err := command(p, map[string]any{"a": a, "b": b, "n": n, "list": []any{text.Draw(t, "item")}})
		if err != nil {
			return
		}
		filled++
		options := slices.DeleteFunc(slices.Clone(c.Argv), func(arg string) bool { return !strings.HasPrefix(arg, "-") })
		if len(c.Argv) != 8 || !slices.Equal(options, []string{"--fixed=" + b}) {
			t.Fatalf("got %q", c.Argv)
		}
	})
	if filled == 0 {
		t.Error("every input was refused")
	}
}

func TestACredentialIsGivenOnlyToAToolThatAsks(t *testing.T) {
	p := load(t, "")
	with, without := p.Environment(map[string]string{"T": "secret"}), p.Environment(nil)
	if !slices.Equal(with.Env, []string{`HOST="a.test"`, "TOKEN=bWU6c2VjcmV0"}) ||
		!slices.Equal(with.Secrets, []string{"secret", "bWU6c2VjcmV0"}) || len(without.Env) != 1 {
		t.Errorf("got %+v and %+v", with, without)
	}
}

func TestAManifestThatIsUnsafeOrUnclearIsRefused(t *testing.T) {
	const sound = "  class: mutating\n" + inputs
	for rest, want := range map[string]string{
		"":                                                         "f:7: a tool needs a class",
		"  class: read-only\n  project: write":                     "not read-only",
		sound + `  args: "--{{input.a}}"`:                          "f:18: in \"--{{input.a}}\" an input would be part of an option's name",
		sound + `  args: "-c{{input.a}}=1"`:                        "part of an option's name",
		sound + `  args: "{{credentials.T}}"`:                      "cannot stand here",
		sound + `  args: "{{input.typo}}"`:                         "not declared",
		sound + `  args: "{{input.a}"`:                             "not a slot",
		sound + `  args: [{if: typo, args: -x}]`:                   `there is no "typo"`,
		sound + `  hosts: "{{input.a}}.test"`:                      "cannot stand here",
		sound + `  stdin: "{{input.list}}"`:                        "cannot hold an array",
		sound + "  helpers: sh":                                    `has no "sh"`,
		sound + "  credentials: OTHER":                             `has no "OTHER"`,
		sound + "  timeout: 2h":                                    "timeout is from",
		sound + "files: {../x: y}":                                 "within the tool's home",
		sound + `files: {x: "{{input.a}}"}`:                        "cannot stand here",
		sound + "version: 2":                                       "upgrade carrel",
		"  class: mutating\n  input: {$ref: '#'}":                  "$ref is not supported",
		"  class: mutating\n  input: {additionalProperties: true}": "must be false",
		"  class: mutating\n  input: {properties: {a: {type: string, patern: x}}}":    `"patern" is not a keyword`,
		"  class: mutating\n  input: {properties: {a: {type: object}}}":               "the type string",
		"  class: mutating\n  input: {properties: {a: null}}":                         "input: ",
		"  class: mutating\n  input: {properties: {a: {type: string, pattern: '('}}}": "not a JSON Schema",
	} {
		if _, err := ParseManifest("f", []byte(head+rest)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %s", rest, err, want)
		}
	}
}

// example returns a page's first block of YAML that starts with a version.
func example(t *testing.T, page string) []byte {
	text, err := os.ReadFile("../../../../../docs/reference/" + page)
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile("(?s)```yaml\n(version: .*?)```").FindSubmatch(text)[1]
}

func TestTheExamplesInTheDocsHold(t *testing.T) {
	if _, err := ParseManifest("packs.md", example(t, "packs.md")); err != nil {
		t.Error(err)
	}
	policy, err := toolpolicy.Parse("tools.md", example(t, "tools.md"))
	s := &Catalog{Dir: t.TempDir()}
	if _, installErr := s.Install("git", nil, hashOf("a")); err != nil || installErr != nil || len(policy.Examples) == 0 {
		t.Fatal(err, installErr)
	}
	for _, e := range policy.Examples {
		_, tool, err := s.Find(e.Tool)
		if err != nil || policy.Judge(toolpolicy.Call{Tool: e.Tool, Class: tool.Class, Input: e.Input}).Verdict != e.Expect {
			t.Errorf("%+v does not hold: %v", e, err)
		}
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(head+"  class: mutating\n"+inputs+`  args: ["{{input.a}}", "-x={{input.list}}"]`, "a=b")
	f.Fuzz(func(t *testing.T, text, word string) {
		m, err := ParseManifest("f", []byte(text))
		if err != nil {
			return
		}
		if p, err := configure(m, nil); err == nil {
			unprintable := func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }
			if c, err := command(p, nil, word); err == nil && strings.ContainsFunc(c.String(), unprintable) {
				t.Errorf("%q is not shown in plain ASCII", c)
			}
		}
	})
}
