package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// outcome is ordered: of two tests with one name, the worse counts.
type outcome int

const (
	notRun outcome = iota
	passed
	skipped
	failed
)

type testID struct {
	name   string
	server bool
}

// results gathers what "go test -json" reports.
type results struct {
	// log gets a line for each package, and the output of each failure.
	log      io.Writer
	outcomes map[testID]outcome
	// titles holds the browser tests. It is nil if no report of them was read.
	titles map[string]outcome
	// failures names each test and package that failed, promised or not.
	failures []string
}

// event is described by "go doc test2json".
type event struct{ Action, Package, Test, Output string }

// read takes one run. A test that never ended, as after a panic, has failed.
func (r *results) read(stream io.Reader) error {
	// Both are by package and test, the test being a top-level one or empty.
	output, running := map[[2]string]string{}, map[[2]string]bool{}
	fail := func(key [2]string) {
		fmt.Fprint(r.log, output[key])
		r.failures = append(r.failures, cmp.Or(key[1], key[0]))
		r.setOutcome(key, failed)
	}
	for lines := bufio.NewReader(stream); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			break
		} else if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		var e event
		if json.Unmarshal(line, &e) != nil {
			fmt.Fprintf(r.log, "%s", line)
			continue
		}
		top, _, nested := strings.Cut(e.Test, "/")
		key := [2]string{e.Package, top}
		switch {
		case e.Action == "build-output":
			fmt.Fprint(r.log, e.Output)
		case e.Action == "output" && !strings.HasPrefix(e.Output, "=== "):
			output[key] += e.Output
		case e.Action == "skip" && top != "":
			r.setOutcome(key, skipped)
			running[key] = nested
		case nested:
		case e.Action == "start" || e.Action == "run":
			running[key] = true
		case e.Action == "fail":
			running[key] = false
			fail(key)
		case e.Action == "pass" || e.Action == "skip":
			running[key] = false
			r.setOutcome(key, passed)
			if top == "" && e.Action == "pass" && !strings.Contains(output[key], "[no tests to run]") {
				fmt.Fprint(r.log, strings.TrimPrefix(output[key], "PASS\n"))
			}
			delete(output, key)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(running), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		if running[key] {
			fail(key)
		}
	}
	return nil
}

func (r *results) setOutcome(key [2]string, o outcome) {
	id := testID{name: key[1], server: strings.Contains(key[0]+"/", "/server/")}
	r.outcomes[id] = max(r.outcomes[id], o)
}
