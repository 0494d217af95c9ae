package screen

import "slices"

//go:generate node testdata/widths.mjs width_table.go

// runeWidth is the number of columns that xterm.js's Unicode 11 addon gives r.
func runeWidth(r rune) int {
	if int(r) < 4*len(commonWidths) {
		return int(commonWidths[r>>2] >> (r & 3 * 2) & 3)
	}
	i, _ := slices.BinarySearch(widthRuns[:], r<<2|3)
	return int(widthRuns[i-1] & 3)
}

// commonWidths holds two bits for each code point of the first two planes.
var commonWidths = func() (table [0x20000 / 4]byte) {
	run := 0
	for r := range rune(4 * len(table)) {
		if widthRuns[run+1]>>2 == r {
			run++
		}
		table[r>>2] |= byte(widthRuns[run]&3) << (r & 3 * 2)
	}
	return table
}()
