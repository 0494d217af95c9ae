package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// The property test tries the same cases on every run, as those under server/ do.
func init() {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
}

const heading = "| Promise | Test |\n| --- | --- |\n"

func TestEveryTestThatSecurityMDNamesIsRead(t *testing.T) {
	markdown, err := os.ReadFile("../../SECURITY.md")
	if err != nil {
		t.Fatal(err)
	}
	promises, err := readPromises(string(markdown))
	if err != nil {
		t.Fatal(err)
	}
	read := map[string]bool{}
	for _, p := range promises {
		for _, test := range p.tests {
			read[test.name] = true
		}
	}
	for _, row := range regexp.MustCompile(`(?m)^\|.*`).FindAllString(string(markdown), -1) {
		for _, name := range regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(row, -1) {
			if !read[name] {
				t.Errorf("%s is in a table, and would not be in the report", name)
			}
		}
	}
}

func TestARowThatCannotBeReadIsAnError(t *testing.T) {
	for markdown, want := range map[string]string{
		"| Party | Trusted with |\n| --- | --- |\n| User | `TestA` |": "no table",
		heading + "| Safe | TestA |":                                  "line 3 names no test",
		heading + "| Safe | `TestA` | more |":                         "line 3 is not",
		heading + "| Safe | `TestA`,\n`TestB` |":                      "line 3 is not",
		heading + "| Safe | `TestA` |\nSafer | `TestB` |":             "line 4 is not",
	} {
		if _, err := readPromises(markdown); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", markdown, err, want)
		}
	}
}

func TestPromisesReadBackAsTheyWereWritten(t *testing.T) {
	words := rapid.StringMatching("[a-z†`\"|,#]{1,6}( [a-z‡|-]{1,6}){0,4}")
	tests := rapid.Custom(func(t *rapid.T) test {
		if rapid.Bool().Draw(t, "browser") {
			return test{name: rapid.StringMatching(`[a-z][a-z',]*( [a-z]+)*`).Draw(t, "title"), browser: true}
		}
		name := rapid.StringMatching(`Test\w{1,9}`).Draw(t, "name")
		return test{name: name, server: rapid.Bool().Draw(t, "†"), full: rapid.Bool().Draw(t, "‡")}
	})
	rapid.Check(t, func(t *rapid.T) {
		var want []promise
		markdown := "| Party | Trusted with |\n| --- | --- |\n| User | \"all\" |\n"
		for section := range rapid.IntRange(1, 3).Draw(t, "sections") {
			markdown += fmt.Sprintf("\n### Part %d\n\nSee `TestElsewhere`.\n\n%s", section, heading)
			for range rapid.IntRange(1, 3).Draw(t, "rows") {
				p := promise{fmt.Sprint("Part ", section), words.Draw(t, "text"), rapid.SliceOfN(tests, 1, 4).Draw(t, "tests")}
				var mentions []string
				for _, test := range p.tests {
					if test.browser {
						mentions = append(mentions, test.label()+" in `a \"b\".spec.ts`")
					} else {
						mention := "`" + test.name + "`"
						if test.server {
							mention += "†"
						}
						if test.full {
							mention += "‡"
						}
						mentions = append(mentions, mention)
					}
				}
				markdown += fmt.Sprintf("| %s | %s |\n", strings.ReplaceAll(p.text, "|", `\|`), strings.Join(mentions, ", "))
				want = append(want, p)
			}
		}
		if got, err := readPromises(markdown); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\ngot %+v, %v\nwant %+v", markdown, got, err, want)
		}
	})
}

func FuzzNoPromiseIsKeptUnlessATestPassed(f *testing.F) {
	f.Add(heading+"| a \\| b | `TestA`†, \"title\", `TestB`‡ |", `{"Action":"run","Package":"x/server","Test":"TestA"}`+"\nnot JSON")
	f.Fuzz(func(t *testing.T, markdown, events string) {
		promises, err := readPromises(markdown)
		if err != nil {
			return
		}
		r := &results{log: io.Discard, outcomes: map[testID]outcome{}}
		if err := r.read(strings.NewReader(events)); err != nil {
			t.Fatal(err)
		}
		kept, err := writeTable(io.Discard, promises, r, true)
		for _, p := range promises {
			for _, test := range p.tests {
				// JSON can spell any word with escapes.
				mayHavePassed := strings.Contains(events, `\u`) || strings.Contains(events, test.name) && strings.Contains(events, `"pass"`)
				if err != nil || kept && !test.browser && !mayHavePassed {
					t.Fatalf("%s counts as passed, or the table gave %v", test.name, err)
				}
			}
		}
	})
}
