package config

import "strings"

// suggest returns the key or section that an unknown name was most likely
// meant to be, or "". It finds both misspelt and wrongly indented names.
func suggest(unknown string) string {
	word := lastWord(unknown)
	best, bestScore := "", 0
	for _, k := range keys {
		for name := k.name; name != ""; name = name[:max(strings.LastIndex(name, "."), 0)] {
			known := lastWord(name)
			if abs(len(word)-len(known)) > 3 {
				continue
			}
			edits := distance(word, known)
			if edits > min(3, (len(known)+2)/3) {
				continue
			}
			score := 2 * edits
			if strings.TrimSuffix(name, known) != strings.TrimSuffix(unknown, word) {
				score++
			}
			if best == "" || score < bestScore {
				best, bestScore = name, score
			}
		}
	}
	return best
}

func lastWord(name string) string { return name[strings.LastIndex(name, ".")+1:] }

func abs(n int) int { return max(n, -n) }

// distance counts the insertions, deletions, changes and swaps of neighbours
// that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
