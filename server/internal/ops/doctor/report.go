package doctor

import (
	"fmt"
	"io"
	"strings"
	"unicode"
)

// Status is the outcome of one check.
type Status string

const (
	// OK needs nothing done.
	OK Status = "ok"
	// Warn means that Carrel runs, with less protection or comfort than it could have.
	Warn Status = "warn"
	// Fail means that Carrel will not run, or must not.
	Fail Status = "fail"
)

// Check is one finding. Every check that is not OK has a Fix.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report is every finding, in the order to read them.
type Report struct {
	// OK is false if any check failed.
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

func ok(name, detail string) Check        { return Check{name, OK, detail, ""} }
func warn(name, detail, fix string) Check { return Check{name, Warn, detail, fix} }
func fail(name, detail, fix string) Check { return Check{name, Fail, detail, fix} }

func (r Report) count(status Status) (n int) {
	for _, check := range r.Checks {
		if check.Status == status {
			n++
		}
	}
	return n
}

// WriteText writes the report as a table for a terminal.
func (r Report) WriteText(w io.Writer) error {
	width := 0
	for _, check := range r.Checks {
		width = max(width, len(check.Name))
	}
	var text strings.Builder
	for _, check := range r.Checks {
		fmt.Fprintf(&text, "%-4s  %-*s  %s\n", check.Status, width, check.Name, oneLine(check.Detail))
		if check.Fix != "" {
			fmt.Fprintf(&text, "%*s  fix: %s\n", width+6, "", oneLine(check.Fix))
		}
	}
	fmt.Fprintf(&text, "\n%d ok, %d to consider, %d to mend.\n", r.count(OK), r.count(Warn), r.count(Fail))
	_, err := io.WriteString(w, text.String())
	return err
}

// oneLine replaces unprintable characters, so that text from an engine or an image cannot control the terminal.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
