package screen

import "slices"

// grid is the normal or the alternate buffer.
type grid struct {
	cols  int
	lines []*line // nil while the alternate buffer is not in use

	history      history
	historyLimit int // in lines

	// x is cols or more while a wrap is pending.
	x, y int
	// top and bottom are the first and last row of the scroll region.
	top, bottom int
	tabs        tabStops
	saved       savedCursor
}

// open gives the grid blank lines, and the default region and tab stops.
func (g *grid) open(cols, rows int, bg color) {
	g.cols, g.lines = cols, blankLines(rows, bg)
	g.top, g.bottom = 0, rows-1
	g.tabs = tabStops{}
	g.tabs.extend(cols)
}

func blankLines(rows int, bg color) []*line {
	backing, lines := make([]line, rows), make([]*line, rows)
	for i := range lines {
		backing[i].fill = bg
		lines[i] = &backing[i]
	}
	return lines
}

func (g *grid) inRegion() bool { return g.y >= g.top && g.y <= g.bottom }

// down moves the cursor one row down, and reports true. On the region's bottom row it scrolls
// the region instead, and on the screen's last row it does nothing; then it reports false.
func (g *grid) down(bg color) bool {
	if g.y == g.bottom {
		if g.top == 0 && g.historyLimit > 0 {
			g.history.push(g.lines[0])
			g.history.trim(g.historyLimit, maxHistoryBytes)
		}
		g.deleteLines(g.top, 1, bg)
		return false
	}
	if g.y == len(g.lines)-1 {
		return false
	}
	g.y++
	return true
}

// deleteLines removes n rows at y, and adds blank ones at the region's bottom.
func (g *grid) deleteLines(y, n int, bg color) {
	lines := g.lines[y : g.bottom+1]
	n = min(n, len(lines))
	for _, l := range lines[:n] {
		l.clear(bg)
	}
	rotate(lines, n)
}

// insertLines adds n blank rows at y, and drops as many rows at the region's bottom.
func (g *grid) insertLines(y, n int, bg color) {
	lines := g.lines[y : g.bottom+1]
	kept := max(len(lines)-n, 0)
	for _, l := range lines[kept:] {
		l.clear(bg)
	}
	rotate(lines, kept)
}

// rotate moves the first n lines to the end.
func rotate(lines []*line, n int) {
	if n == 1 {
		first := lines[0]
		lines[copy(lines, lines[1:])] = first
		return
	}
	slices.Reverse(lines[:n])
	slices.Reverse(lines[n:])
	slices.Reverse(lines)
}

// unwrap clears the wrapped flag of a line. The index counts from the oldest line of history.
func (g *grid) unwrap(index int) {
	if y := index - g.history.count; y < 0 {
		g.history.unwrap(index)
	} else if y < len(g.lines) {
		g.lines[y].wrapped = false
	}
}

// useAlternate switches buffers. The cursor stays where it is.
func (s *Screen) useAlternate(on bool) {
	from := s.grid
	switch {
	case on && from == &s.normal:
		s.alt.open(s.cols, s.rows, s.attr.background())
		s.grid = &s.alt
	case !on:
		s.alt.lines = nil
		s.grid = &s.normal
	}
	s.grid.x, s.grid.y = from.x, from.y
}
