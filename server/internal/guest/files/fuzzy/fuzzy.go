// Package fuzzy ranks paths by how well they match a few typed characters.
package fuzzy

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxQuery bounds a query, in characters.
const MaxQuery = 512

// The score of a matched character, and the penalties for gaps between matches.
const (
	atName    = 100 // It starts a file's or folder's name.
	atWord    = 80  // It follows a separator, or is a capital after a small letter.
	inRun     = 90  // It directly follows the previous match.
	inFile    = 30  // It is in the file's own name.
	sameCase  = 2
	gapStart  = 30
	gapLength = 2
	// wholeName is the bonus for a word that equals the file's name, without extensions.
	wholeName = 200

	impossible = -1 << 30
)

// Query is a list of words. A path matches if it has each word's characters in order,
// ignoring case. A Query is not safe for concurrent use.
type Query struct {
	words []word
	// These describe the path being scored. Its file name starts at index name.
	path, folded []rune
	bonus, row   []int
	name         int
}

type word struct{ typed, folded []rune }

// Parse parses a query. It reports false if the query is longer than MaxQuery.
func Parse(text string) (*Query, bool) {
	if utf8.RuneCountInString(text) > MaxQuery {
		return nil, false
	}
	q := new(Query)
	for field := range strings.FieldsSeq(text) {
		w := word{typed: []rune(strings.TrimPrefix(field, "./"))}
		for _, r := range w.typed {
			w.folded = append(w.folded, fold(r))
		}
		if len(w.typed) > 0 {
			q.words = append(q.words, w)
		}
	}
	return q, true
}

// fold lowers the case of r. It also turns a backslash into a slash, so that a path can be typed as on Windows.
func fold(r rune) rune {
	switch {
	case r >= utf8.RuneSelf:
		return unicode.ToLower(unicode.ToUpper(r))
	case 'A' <= r && r <= 'Z':
		return r + 'a' - 'A'
	case r == '\\':
		return '/'
	}
	return r
}

func (w word) within(path string) bool {
	rest := w.folded
	for _, r := range path {
		if fold(r) == rest[0] {
			rest = rest[1:]
			if len(rest) == 0 {
				return true
			}
		}
	}
	return false
}

// score is higher for a better match.
func (q *Query) score(path string) (total int, ok bool) {
	for _, w := range q.words {
		if !w.within(path) {
			return 0, false
		}
	}
	name := q.load(path)
	for _, w := range q.words {
		total += q.align(w)
		if n := len(w.folded); len(name) >= n && slices.Equal(name[:n], w.folded) && (len(name) == n || name[n] == '.') {
			total += wholeName
		}
	}
	return total, true
}

// load prepares a path for align, and returns the file's name, folded.
func (q *Query) load(path string) []rune {
	q.path, q.folded, q.bonus = q.path[:0], q.folded[:0], q.bonus[:0]
	before, name := '/', 0
	for _, r := range path {
		bonus := 0
		switch {
		case before == '/':
			bonus, name = atName, len(q.path)
		case before == '_' || before == '-' || before == '.' || before == ' ' || unicode.IsUpper(r) && unicode.IsLower(before):
			bonus = atWord
		}
		q.path, q.folded, q.bonus = append(q.path, r), append(q.folded, fold(r)), append(q.bonus, bonus)
		before = r
	}
	q.name = name
	q.row = slices.Grow(q.row[:0], len(q.path))[:len(q.path)]
	return q.folded[name:]
}

// align returns the score of the best alignment of a word with the loaded path. After each
// character of the word, row[j] is the best score with that character matched at index j.
func (q *Query) align(w word) int {
	for i, wanted := range w.folded {
		adjacent, apart := impossible, impossible
		for j, r := range q.folded {
			score := impossible
			if r == wanted {
				score = q.bonus[j]
				if i > 0 {
					score = max(adjacent+max(score, inRun), apart+score)
				}
				if j >= q.name {
					score += inFile
				}
				if q.path[j] == w.typed[i] {
					score += sameCase
				}
			}
			apart = max(apart-gapLength, adjacent-gapStart)
			adjacent, q.row[j] = q.row[j], score
		}
	}
	return slices.Max(q.row)
}

// Ranking keeps the best of the paths that it is given.
type Ranking struct {
	query *Query
	limit int
	best  []ranked
	more  bool
}

type ranked struct {
	path  string
	score int
}

// Rank starts a ranking of at most limit paths.
func (q *Query) Rank(limit int) *Ranking { return &Ranking{query: q, limit: limit} }

func better(a, b ranked) int {
	if a.score != b.score {
		return cmp.Compare(b.score, a.score)
	}
	return cmp.Or(cmp.Compare(len(a.path), len(b.path)), strings.Compare(a.path, b.path))
}

// Add offers a path.
func (r *Ranking) Add(path string) {
	score, ok := r.query.score(path)
	if !ok {
		return
	}
	next := ranked{path, score}
	if len(r.best) == r.limit {
		r.more = true
		if better(next, r.best[r.limit-1]) >= 0 {
			return
		}
		r.best = r.best[:r.limit-1]
	}
	at, _ := slices.BinarySearchFunc(r.best, next, better)
	r.best = slices.Insert(r.best, at, next)
}

// Best returns the paths, best first, and whether more matched.
func (r *Ranking) Best() (paths []string, more bool) {
	paths = make([]string, len(r.best))
	for i, found := range r.best {
		paths[i] = found.path
	}
	return paths, r.more
}
