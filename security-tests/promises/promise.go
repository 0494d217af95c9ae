package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// promise is one row of a table that is headed "Promise" and "Test".
type promise struct {
	section, text string
	tests         []test
}

// test is a Go test, or the quoted part of a browser test's title.
type test struct {
	name string
	// server is the mark †, and full the mark ‡.
	server, full, browser bool
}

var (
	// Other code is matched too, so that a quote inside it is not taken for a title.
	mention  = regexp.MustCompile("`([^`]*)`([†‡]*)|\"([^\"]+)\"(‡?)")
	testName = regexp.MustCompile(`^(Test|Fuzz)\w+$`)
	cell     = regexp.MustCompile(`((?:\\.|[^|\\])*)\|`)
	ruler    = regexp.MustCompile(`^[|:\s-]+$`)
)

// readPromises refuses a row that it cannot read, since a promise that was
// skipped would never be seen to fail.
func readPromises(markdown string) ([]promise, error) {
	var promises []promise
	var section string
	var inTable bool
	for n, line := range strings.Split(markdown, "\n") {
		line = strings.TrimSpace(line)
		row := cells(line)
		switch {
		case strings.HasPrefix(line, "#"):
			section, inTable = strings.TrimLeft(line, "# "), false
		case line == "":
			inTable = false
		case len(row) == 2 && row[0] == "Promise" && row[1] == "Test":
			inTable = true
		case !inTable || ruler.MatchString(line):
		case len(row) != 2 || row[0] == "":
			return nil, fmt.Errorf("line %d is not a promise and its tests", n+1)
		default:
			p := promise{section, row[0], readTests(row[1])}
			if len(p.tests) == 0 {
				return nil, fmt.Errorf("line %d names no test", n+1)
			}
			promises = append(promises, p)
		}
	}
	if len(promises) == 0 {
		return nil, errors.New("it has no table of promises")
	}
	return promises, nil
}

func cells(line string) (row []string) {
	rest, isRow := strings.CutPrefix(line, "|")
	if !isRow || !strings.HasSuffix(rest, "|") {
		return nil
	}
	for _, match := range cell.FindAllStringSubmatch(rest, -1) {
		row = append(row, strings.ReplaceAll(strings.TrimSpace(match[1]), `\|`, "|"))
	}
	return row
}

func readTests(text string) (tests []test) {
	for _, match := range mention.FindAllStringSubmatch(text, -1) {
		if code, marks, title := match[1], match[2], match[3]; title != "" {
			tests = append(tests, test{name: title, browser: true, full: match[4] != ""})
		} else if testName.MatchString(code) {
			tests = append(tests, test{name: code, server: strings.Contains(marks, "†"), full: strings.Contains(marks, "‡")})
		}
	}
	return tests
}
