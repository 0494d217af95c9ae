package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
)

// suite is the part of Playwright's JSON report that holds outcomes.
type suite struct {
	Suites []suite
	Specs  []struct {
		Title string
		Tests []struct{ Status string }
	}
}

func (r *results) readBrowser(name string) error {
	data, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	var report suite
	if err := json.Unmarshal(data, &report); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if r.titles == nil {
		r.titles = map[string]outcome{}
	}
	r.addSuite(report)
	return nil
}

func (r *results) addSuite(s suite) {
	for _, spec := range s.Specs {
		for _, run := range spec.Tests {
			o := failed
			switch run.Status {
			case "expected":
				o = passed
			case "skipped":
				o = skipped
			}
			r.titles[spec.Title] = max(r.titles[spec.Title], o)
		}
	}
	for _, inner := range s.Suites {
		r.addSuite(inner)
	}
}

// outcome is the worst of the tests that t names.
func (r *results) outcome(t test) (o outcome) {
	if !t.browser {
		return r.outcomes[testID{t.name, t.server}]
	}
	for title, found := range r.titles {
		if strings.Contains(title, t.name) {
			o = max(o, found)
		}
	}
	return o
}
