package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// repository makes a module, with tests that do as the variable OUTCOME says,
// and works in it.
func repository(t *testing.T, tests string) {
	t.Chdir(t.TempDir())
	const start = "package p\nimport \"testing\"\n"
	for name, text := range map[string]string{
		"go.mod":                      "module example.test/m\ngo 1.26\n",
		"SECURITY.md":                 heading + "| It is safe | " + tests + " |\n",
		"server/a_test.go":            start + "func TestInner(*testing.T) {}",
		"security-tests/full_test.go": "//go:build full\n\n" + start + "func TestLong(*testing.T) {}",
		"security-tests/a_test.go": start + `import "os"
			func TestOuter(t *testing.T) {
				t.Run("part", func(t *testing.T) {
					switch t.Log("the reason"); os.Getenv("OUTCOME") {
					case "fail": t.Fail()
					case "skip": t.Skip()
					case "exit": os.Exit(3)
					}
				})
			}`,
	} {
		write(t, name, text)
	}
}

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// expect runs the program, and wants its output to match each pattern.
func expect(t *testing.T, wantOK bool, args string, patterns ...string) string {
	t.Helper()
	var out strings.Builder
	if err := run(strings.Fields(args), &out); (err == nil) != wantOK {
		t.Errorf("%s: got %v:\n%s", args, err, &out)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out.String()) {
			t.Errorf("%s: no %q in:\n%s", args, pattern, &out)
		}
	}
	return out.String()
}

const goTest = "go test -vet=off"

func TestWhatWasNotRunIsNeverShownAsPassed(t *testing.T) {
	repository(t, "`TestOuter`, `TestInner`†, `TestLong`‡, \"a page\"")
	out := expect(t, true, goTest, `It is safe +TestOuter +passed`, `TestInner +passed`, `TestLong +not run \(full\)`,
		`"a page" +not run \(browser\)`, "0 passed every test, 1 have")
	if strings.Contains(out, "the reason") {
		t.Errorf("a test that passed has its output shown:\n%s", out)
	}
	write(t, "SECURITY.md", heading+"| It is safe | `TestLong`‡, `TestAbsent`‡, `TestInner`, `TestOuter`† |")
	expect(t, false, "-full "+goTest, `TestLong +passed`, `TestAbsent +NOT RUN`, `TestInner +NOT RUN`, `TestOuter +NOT RUN`)
}

func TestAFailureFailsTheRunAndIsShown(t *testing.T) {
	repository(t, "`TestOuter`")
	for result, pattern := range map[string]string{
		"fail": `(?s)the reason.*TestOuter +FAILED`, "exit": `(?s)the reason.*TestOuter +FAILED`, "skip": `TestOuter +SKIPPED`,
	} {
		t.Setenv("OUTCOME", result)
		expect(t, false, goTest, pattern, "1 failed")
	}
	t.Setenv("OUTCOME", "fail")
	write(t, "SECURITY.md", heading+"| It is safe | `TestInner`† |")
	expect(t, false, goTest, `TestInner +passed`, "These failed.*TestOuter")
	write(t, "security-tests/a_test.go", "package p\nvar _ = missing")
	expect(t, false, goTest, "undefined: missing", "These failed.*security-tests")
}

func TestRecordedResultsAreUsedOnce(t *testing.T) {
	repository(t, "`TestInner`†")
	expect(t, true, "-record kept/results "+goTest+" ./server/...", `ok +\texample.test/m/server`)
	write(t, "server/a_test.go", "package p\nimport \"testing\"\nfunc TestInner(t *testing.T) { t.Fail() }")
	expect(t, true, "-reuse kept/results "+goTest, `TestInner +passed`)
	expect(t, false, "-reuse kept/results "+goTest, `TestInner +FAILED`)
	expect(t, false, "-record kept/results "+goTest+" ./server/...", "FAIL: TestInner")
}

func TestBrowserTestsAreDueOnceTheirReportIsGiven(t *testing.T) {
	repository(t, `"a page", "the stack"‡`)
	for status, want := range map[string]string{"expected": "passed", "unexpected": "FAILED", "flaky": "FAILED", "skipped": "SKIPPED"} {
		write(t, "report", `{"suites": [{"suites": [{"specs": [{"title": "it shows a page", "tests": [{"status": "`+status+`"}]}]}]}]}`)
		expect(t, want == "passed", "-browser report "+goTest, `"a page" +`+want, `"the stack" +not run \(full\)`)
	}
	write(t, "report", `{"suites": []}`)
	expect(t, false, "-full -browser report "+goTest, `"a page" +NOT RUN`, `"the stack" +NOT RUN`)
}
