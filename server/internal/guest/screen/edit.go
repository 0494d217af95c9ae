package screen

// The parameter of ED (erase in display) and EL (erase in line).
const (
	eraseAfter = iota
	eraseBefore
	eraseAll
	eraseHistory
)

func (s *Screen) eraseColumns(l *line, start, end int, selective bool) {
	if selective {
		l.eraseUnprotected(start, end, s.cols, s.attr.background())
	} else {
		l.erase(start, end, s.cols, s.attr.background())
	}
}

func (s *Screen) eraseLines(lines []*line, selective bool) {
	for _, l := range lines {
		s.eraseColumns(l, 0, s.cols, selective)
		l.wrapped = false
	}
}

func (s *Screen) eraseInLine(which int, selective bool) {
	g := s.grid
	s.clampCursorTo(s.cols)
	switch {
	case which == eraseAll, which == eraseAfter && g.x == 0:
		s.eraseLines(g.lines[g.y:g.y+1], selective)
	case which == eraseAfter:
		s.eraseColumns(g.lines[g.y], g.x, s.cols, selective)
	case which == eraseBefore:
		s.eraseColumns(g.lines[g.y], 0, g.x+1, selective)
	}
}

func (s *Screen) eraseInDisplay(selective bool) verdict {
	g, params := s.grid, &s.parser.params
	s.clampCursorTo(s.cols)
	atEdge := g.x >= s.cols-1
	switch params.at(0) {
	case eraseAfter:
		s.eraseInLine(eraseAfter, selective)
		s.eraseLines(g.lines[g.y+1:], selective)
	case eraseBefore:
		s.eraseInLine(eraseBefore, selective)
		s.eraseLines(g.lines[:g.y], selective)
		g.lines[g.y].wrapped = false
		if atEdge && g.y == s.rows-1 {
			// From the last cell, xterm.js can throw and stop taking output.
			// Erasing everything does the same job.
			params.values[0] = eraseAll
			return rewrite
		}
		if atEdge {
			// xterm.js means to unwrap the next row, but counts from the top of the history.
			g.unwrap(g.y + 1)
		}
	case eraseAll:
		s.eraseLines(g.lines, selective)
	case eraseHistory:
		g.history = history{}
	}
	return pass
}

// editCharacters implements ICH, DCH and ECH, which insert, delete and erase characters.
func (s *Screen) editCharacters(final byte, n int) {
	s.clampCursor()
	g, bg := s.grid, s.attr.background()
	switch l := g.lines[g.y]; final {
	case '@':
		l.insert(g.x, n, s.cols, bg)
	case 'P':
		l.remove(g.x, n, s.cols, bg)
	case 'X':
		l.erase(g.x, g.x+n, s.cols, bg)
	}
}

// shiftColumns inserts or removes columns at x in every row of the region.
func (s *Screen) shiftColumns(edit func(l *line, x, n, cols int, bg color), x int) {
	g := s.grid
	if !g.inRegion() {
		return
	}
	for _, l := range g.lines[g.top : g.bottom+1] {
		edit(l, x, s.parser.params.distance(0), s.cols, s.attr.background())
		l.wrapped = false
	}
}
