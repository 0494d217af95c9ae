package screen

import "github.com/carrel-dev/carrel/server/protocol"

// savedCursor is the state that DECSC (save cursor) stores and DECRC restores.
type savedCursor struct {
	x int
	// line counts from the oldest line of history, so it follows the text
	// until the history is full.
	line    int
	pen     pen
	charset charset
}

// clampCursor brings the cursor inside the screen, or inside the scroll region in origin mode.
func (s *Screen) clampCursor() { s.clampCursorTo(s.cols - 1) }

func (s *Screen) clampCursorTo(lastX int) {
	g := s.grid
	g.x = clamp(g.x, 0, lastX)
	if s.modes.soft.origin {
		g.y = clamp(g.y, g.top, g.bottom)
	} else {
		g.y = clamp(g.y, 0, s.rows-1)
	}
}

func (s *Screen) moveTo(x, y int) {
	g := s.grid
	if s.modes.soft.origin {
		y += g.top
	}
	g.x, g.y = x, y
	s.clampCursor()
}

// moveBy moves the cursor. In origin mode it adds the region's top row a second time, as xterm.js does.
func (s *Screen) moveBy(dx, dy int) {
	s.clampCursor()
	s.moveTo(s.grid.x+dx, s.grid.y+dy)
}

func (s *Screen) moveUp(n int) {
	if room := s.grid.y - s.grid.top; room >= 0 {
		n = min(n, room)
	}
	s.moveBy(0, -n)
}

func (s *Screen) moveDown(n int) {
	if room := s.grid.bottom - s.grid.y; room >= 0 {
		n = min(n, room)
	}
	s.moveBy(0, n)
}

func (s *Screen) lineFeed() {
	g := s.grid
	if s.modes.persistent.newline {
		g.x = 0
	}
	if g.down(s.attr.background()) {
		g.lines[g.y].wrapped = false
	}
	if g.x >= s.cols {
		g.x--
	}
}

func (s *Screen) index() {
	s.clampCursor()
	s.grid.down(s.attr.background())
}

func (s *Screen) reverseIndex() {
	g := s.grid
	s.clampCursor()
	if g.y == g.top {
		g.insertLines(g.top, 1, s.attr.background())
		return
	}
	g.y--
	s.clampCursor()
}

func (s *Screen) backspace() {
	g, reverse := s.grid, s.modes.soft.reverseWrap
	if reverse {
		s.clampCursorTo(s.cols)
	} else {
		s.clampCursor()
	}
	switch {
	case g.x > 0:
		g.x--
	case reverse && g.y > g.top && g.y <= g.bottom && g.lines[g.y].wrapped:
		g.lines[g.y].wrapped = false
		g.y--
		g.x = s.cols - 1
		if g.lines[g.y].at(g.x).r == 0 {
			g.x--
		}
	}
}

// tab moves count tab stops to the right (step 1) or left (step -1).
func (s *Screen) tab(count, step int) {
	g := s.grid
	if g.x >= s.cols {
		return
	}
	for count > 0 && g.x+step >= 0 && g.x+step < s.cols {
		g.x += step
		if g.tabs.has(g.x) {
			count--
		}
	}
}

func (s *Screen) saveCursor() {
	g := s.grid
	g.saved = savedCursor{x: g.x, line: g.history.count + g.y, charset: s.charsets.active}
	g.saved.pen.restore(s.pen)
}

func (s *Screen) restoreCursor() {
	g, p := s.grid, s.pen
	g.x, g.y = g.saved.x, g.saved.line-g.history.count
	s.clampCursor()
	p.restore(g.saved.pen)
	s.setPen(p)
	s.charsets.active = g.saved.charset
}

const tabWidth = 8

// tabStops is a set of columns, with room for a cursor past the last one.
type tabStops [(protocol.MaxCols+2)/64 + 1]uint64

func (t *tabStops) has(x int) bool { return t[x/64]&(1<<(x%64)) != 0 }

func (t *tabStops) set(x int, on bool) {
	t[x/64] &^= 1 << (x % 64)
	if on {
		t[x/64] |= 1 << (x % 64)
	}
}

// extend sets regular tab stops from the last existing stop to the edge of the screen.
func (t *tabStops) extend(cols int) {
	x := cols
	for x > 0 && !t.has(x) {
		x--
	}
	for ; x < cols; x += tabWidth {
		t.set(x, true)
	}
}
