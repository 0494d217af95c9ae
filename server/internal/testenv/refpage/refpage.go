// Package refpage keeps the generated parts of docs/reference equal to the code
// that they describe. A test builds the text and calls Check. With -update,
// which "make docs" passes, Check rewrites the page instead of failing.
package refpage

import (
	"flag"
	"os"
	"strings"
	"testing"
)

const (
	startMarker = "<!-- \"make docs\" writes from here. Edit the code, not this text. -->\n"
	endMarker   = "<!-- to here. -->\n"
)

var update = flag.Bool("update", false, "rewrite the generated parts of docs/reference")

// Check fails the test unless the page at path holds generated between its two markers.
func Check(t *testing.T, path, generated string) {
	t.Helper()
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(string(page), startMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		t.Fatalf("%s needs these two lines around its generated part:\n%s%s", path, startMarker, endMarker)
	}
	want := before + startMarker + "\n" + strings.TrimSpace(generated) + "\n\n" + endMarker + after
	if want == string(page) {
		return
	}
	if !*update {
		t.Fatalf(`%s no longer matches the code: run "make docs"`, path)
	}
	if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
		t.Fatal(err)
	}
}

// Header returns the first two lines of a Markdown table.
func Header(columns ...string) string {
	return Row(columns...) + strings.Repeat("| --- ", len(columns)) + "|\n"
}

// Row returns one line of a Markdown table.
func Row(cells ...string) string {
	var row strings.Builder
	for _, cell := range cells {
		row.WriteString("| " + strings.ReplaceAll(cell, "|", `\|`) + " ")
	}
	return row.String() + "|\n"
}

// Sentence capitalizes text, joins its lines and ends it with a full stop.
func Sentence(text string) string {
	text = strings.Join(strings.Fields(text), " ")
	if text == "" {
		return ""
	}
	return strings.ToUpper(text[:1]) + strings.TrimSuffix(text[1:], ".") + "."
}
