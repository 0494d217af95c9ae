package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// number keeps three digits, and all of a whole number.
func number(value float64) string {
	if math.Abs(value) >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func (s Series) figure(unit string) string {
	if len(s.Samples) == 1 {
		return number(s.Median) + " " + unit
	}
	return fmt.Sprintf("%s %s (%s–%s)", number(s.Median), unit, number(s.Q1), number(s.Q3))
}

func (r Result) target() string {
	unit := " " + r.Unit
	if r.Peer != nil {
		unit = "×"
	}
	switch {
	case r.Target.AtMost != 0:
		return "≤ " + number(r.Target.AtMost) + unit
	case r.Target.AtLeast != 0:
		return "≥ " + number(r.Target.AtLeast) + unit
	}
	return ""
}

func (r Result) verdict() string {
	switch {
	case r.Met == nil:
		return ""
	case *r.Met:
		return "met"
	}
	return "missed"
}

func (r Run) cells() [][]string {
	lines := [][]string{{"Work", "Carrel", "Beside", "Its figure", "Ratio", "Target", "Verdict"}}
	for _, result := range r.Results {
		var peer, figure, ratio string
		if result.Peer != nil {
			peer, figure, ratio = result.Peer.Name, result.Peer.figure(result.Unit), number(result.Ratio)+"×"
		}
		lines = append(lines,
			[]string{result.Work, result.Carrel.figure(result.Unit), peer, figure, ratio, result.target(), result.verdict()})
	}
	return lines
}

func (r Run) notes() string {
	notes := fmt.Sprintf("\nMeasured on %s, on %s.\n%s.\n", r.Date, r.Machine, strings.Join(r.Versions, ", "))
	if r.Quick {
		notes += "This was the quick form, whose figures are rough.\n"
	}
	for _, failure := range r.Failures {
		notes += "Not measured: " + failure + "\n"
	}
	return notes
}

// Text is the table for a terminal.
func (r Run) Text() string {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, line := range r.cells() {
		fmt.Fprintln(columns, strings.Join(line, "\t"))
	}
	_ = columns.Flush()
	return out.String() + "\nEach figure is a median, with its quartiles. A ratio is Carrel's figure over the other." + r.notes()
}

// Markdown is the table for a page.
func (r Run) Markdown() string {
	var out strings.Builder
	lines := r.cells()
	for _, line := range slices.Insert(lines, 1, slices.Repeat([]string{"---"}, len(lines[0]))) {
		fmt.Fprintf(&out, "| %s |\n", strings.Join(line, " | "))
	}
	return out.String() + r.notes()
}
