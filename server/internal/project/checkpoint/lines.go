package checkpoint

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sergi/go-diff/diffmatchpatch"
)

// maxMergedLines bounds a text that is merged. The diff represents each distinct line by one rune, and this keeps two texts
// well under the number of runes.
const maxMergedLines = 200_000

// edit replaces the whole lines between two byte offsets with text.
type edit struct {
	start, end int
	text       string
	// later marks an edit from base to now, as opposed to one from base to goal.
	later bool
}

// lineEdits returns the edits that turn before into after, in order. If the diff takes over a second, the edits are coarser.
func lineEdits(before, after string) (edits []edit) {
	differ := diffmatchpatch.New()
	// Each line is represented by one rune.
	a, b, _ := differ.DiffLinesToRunes(before, after)
	skip := func(text string, at, lines int) int {
		for ; lines > 0; lines-- {
			line, _, _ := strings.Cut(text[at:], "\n")
			at = min(at+len(line)+1, len(text))
		}
		return at
	}
	at, to := 0, 0
	for _, part := range differ.DiffMainRunes(a, b, false) {
		next, lines, from := edit{start: at}, utf8.RuneCountInString(part.Text), to
		if part.Type != diffmatchpatch.DiffInsert {
			at = skip(before, at, lines)
		}
		if part.Type != diffmatchpatch.DiffDelete {
			to = skip(after, to, lines)
		}
		next.end, next.text = at, after[from:to]
		if part.Type == diffmatchpatch.DiffEqual {
			continue
		}
		if last := len(edits) - 1; last >= 0 && edits[last].end == next.start {
			edits[last].end, edits[last].text = next.end, edits[last].text+next.text
		} else {
			edits = append(edits, next)
		}
	}
	return edits
}

// includes reports whether e already makes the other edit, at its start or at its end.
func (e edit) includes(other edit) bool {
	if other.start < e.start || other.end > e.end {
		return false
	}
	if other.text == "" {
		return e.text == ""
	}
	firstLines := e.text == other.text || strings.HasPrefix(e.text, other.text) && strings.HasSuffix(other.text, "\n")
	return other.start == e.start && firstLines ||
		other.end == e.end && strings.HasSuffix("\n"+e.text, "\n"+other.text)
}

// mayOverlap reports whether two neighboring edits would overlap if the diff had placed a pure deletion differently. A
// deletion's position is ambiguous when the deleted lines begin or end with the same lines as their surroundings.
func mayOverlap(base string, first, second edit) bool {
	if size := first.end - first.start; first.text == "" && second.start < len(base) {
		line, _, _ := strings.Cut(base[second.start:], "\n")
		if to := min(second.start+len(line)+1, len(base)); base[first.end:to] == base[first.start:to-size] {
			return true
		}
	}
	if size := second.end - second.start; second.text == "" && first.end > 0 {
		from := strings.LastIndexByte(base[:first.end-1], '\n') + 1
		return base[from:second.start] == base[from+size:second.end] && base[from+size-1] == '\n'
	}
	return false
}

// mergeLines applies to base both the edits that lead to now and those that lead to goal. The merge is clean if the edits do
// not overlap; they may be adjacent.
func mergeLines(base, now, goal string) (text string, clean bool) {
	made := lineEdits(base, now)
	for i := range made {
		made[i].later = true
	}
	edits := slices.Concat(slices.DeleteFunc(lineEdits(base, goal), func(e edit) bool {
		at, _ := slices.BinarySearchFunc(made, e.end, func(made edit, end int) int { return cmp.Compare(made.end, end) })
		return at < len(made) && made[at].includes(e)
	}), made)
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end)) })
	var merged strings.Builder
	at := 0
	for i, e := range edits {
		// A last line with no newline can have nothing after it.
		if e.start < at || merged.Len() > 0 && !strings.HasSuffix(merged.String(), "\n") {
			return "", false
		}
		if i > 0 && edits[i-1].later != e.later && mayOverlap(base, edits[i-1], e) {
			return "", false
		}
		merged.WriteString(base[at:e.start] + e.text)
		at = e.end
	}
	return merged.String() + base[at:], true
}
