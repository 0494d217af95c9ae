package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode/utf8"
)

const promiseWidth = 56

// verdict is the word for a test in the table, and whether that fails the run.
// A test that is marked ‡ is required only in a full run.
func (r *results) verdict(t test, full bool) (word string, broken bool) {
	switch o := r.outcome(t); {
	case t.browser && r.titles == nil:
		return "not run (browser)", false
	case o == passed:
		return "passed", false
	case o == failed:
		return "FAILED", true
	case o == skipped:
		return "SKIPPED", true
	case t.full && !full:
		return "not run (full)", false
	}
	return "NOT RUN", true
}

// writeTable reports whether every required test has passed.
func writeTable(w io.Writer, promises []promise, r *results, full bool) (kept bool, err error) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nPROMISE\tTEST\tRESULT\n")
	var section string
	var whole, partly, broken int
	for _, p := range promises {
		if p.section != section {
			section = p.section
			fmt.Fprintf(table, "\t\t\n%s\t\t\n", strings.ToUpper(section))
		}
		lines, allPassed, anyBroken := wrap(p.text, promiseWidth), true, false
		for i := range max(len(lines), len(p.tests)) {
			var text, name, word string
			if i < len(lines) {
				text = "  " + lines[i]
				if i == 0 {
					text = "- " + lines[i]
				}
			}
			if i < len(p.tests) {
				var bad bool
				word, bad = r.verdict(p.tests[i], full)
				name, allPassed, anyBroken = p.tests[i].label(), allPassed && word == "passed", anyBroken || bad
			}
			fmt.Fprintf(table, "%s\t%s\t%s\n", text, name, word)
		}
		switch {
		case anyBroken:
			broken++
		case allPassed:
			whole++
		default:
			partly++
		}
	}
	fmt.Fprintf(table, "\nOf %d promises, %d passed every test, %d have a test that was not run here, and %d failed.\n",
		len(promises), whole, partly, broken)
	if partly > 0 {
		fmt.Fprintln(table, `"make security-test-full" runs them all.`)
	}
	if len(r.failures) > 0 {
		fmt.Fprintln(table, "These failed, with the output above:", strings.Join(r.failures, ", "))
	}
	return broken == 0 && len(r.failures) == 0, table.Flush()
}

func (t test) label() string {
	if t.browser {
		return `"` + t.name + `"`
	}
	return t.name
}

func wrap(text string, width int) (lines []string) {
	for _, word := range strings.Fields(text) {
		if last := len(lines) - 1; last >= 0 && utf8.RuneCountInString(lines[last]+" "+word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
