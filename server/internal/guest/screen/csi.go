package screen

import "strconv"

// verdict says what viewers are sent for a control sequence.
type verdict uint8

const (
	drop    verdict = iota // nothing
	pass                   // the original bytes
	rewrite                // the sequence with its modified parameters
)

// dispatchCSI applies a control sequence. Viewers get it only if it is listed
// here, so a query that this package has never heard of is dropped too.
func (s *Screen) dispatchCSI() {
	p := &s.parser
	v := drop
	switch {
	case p.overlong:
	case p.intermediate != 0:
		v = s.intermediateCSI()
	case p.prefix != 0:
		v = s.privateCSI()
	default:
		v = s.plainCSI()
	}
	switch v {
	case pass:
		s.out = append(append(append(s.out, esc, '['), p.held...), p.final)
	case rewrite:
		s.out = appendCSI(s.out, p.prefix, p.final, p.params.all()...)
	case drop:
		s.answerCSI()
	}
	s.endSequence(v != drop)
}

func appendCSI(buf []byte, prefix, final byte, params ...int) []byte {
	buf = append(buf, esc, '[')
	if prefix != 0 {
		buf = append(buf, prefix)
	}
	for i, n := range params {
		if i > 0 {
			buf = append(buf, ';')
		}
		buf = strconv.AppendInt(buf, int64(n), 10)
	}
	return append(buf, final)
}

// distance returns parameter i as a distance or a position, from 1 to maxCount.
func (p *params) distance(i int) int { return clamp(p.at(i), 1, maxCount) }

func (s *Screen) plainCSI() verdict {
	params, final := &s.parser.params, s.parser.final
	switch final {
	case 'm':
		s.selectGraphics(params)
	case 'J':
		return s.eraseInDisplay(false)
	case 'K':
		s.eraseInLine(params.at(0), false)
	case '@', 'P', 'X':
		s.editCharacters(final, params.distance(0))
	case 'I', 'Z', 'L', 'M', 'S', 'T', 'b':
		return s.countedCSI()
	case 'g':
		s.clearTabs(params.at(0))
	case 'h', 'l':
		return s.setModes(s.setMode)
	case 'r':
		s.setRegion(params.distance(0), params.at(1))
	case 's':
		s.saveCursor()
	case 'u':
		s.restoreCursor()
	case 't':
		// Of the window operations, only the title stack's push and pop pass.
		if op := params.at(0); op != 22 && op != 23 || params.at(1) > 2 || params.at(2) > 0 || params.count > 3 {
			return drop
		}
		return rewrite
	default:
		return s.moveCursor(final, params)
	}
	return pass
}

func (s *Screen) moveCursor(final byte, params *params) verdict {
	g, n := s.grid, params.distance(0)
	switch final {
	case 'A':
		s.moveUp(n)
	case 'B':
		s.moveDown(n)
	case 'C', 'a':
		s.moveBy(n, 0)
	case 'D':
		s.moveBy(-n, 0)
	case 'E':
		s.moveDown(n)
		g.x = 0
	case 'F':
		s.moveUp(n)
		g.x = 0
	case 'G', '`':
		s.moveTo(n-1, g.y)
	case 'H', 'f':
		s.moveTo(params.distance(1)-1, n-1)
	case 'd':
		s.moveTo(g.x, n-1)
	case 'e':
		s.moveBy(0, n)
	default:
		return drop
	}
	return pass
}

// countedCSI applies the sequences that xterm.js carries out one step at a
// time, where a huge count would freeze a viewer.
func (s *Screen) countedCSI() verdict {
	g, params, bg := s.grid, &s.parser.params, s.attr.background()
	n := params.distance(0)
	switch s.parser.final {
	case 'I':
		s.tab(n, 1)
	case 'Z':
		s.tab(n, -1)
	case 'L':
		s.clampCursor()
		if g.inRegion() {
			g.insertLines(g.y, n, bg)
			g.x = 0
		}
	case 'M':
		s.clampCursor()
		if g.inRegion() {
			g.deleteLines(g.y, n, bg)
			g.x = 0
		}
	case 'S':
		g.deleteLines(g.top, n, bg)
	case 'T':
		g.insertLines(g.top, n, 0)
	case 'b':
		if !s.repeat(n) {
			return drop
		}
	}
	// With more parameters, CSI T starts a mouse mode in which the terminal sends reports.
	if params.count > 1 || params.at(0) > n {
		params.values[0], params.count = n, 1
		return rewrite
	}
	return pass
}

func (s *Screen) privateCSI() verdict {
	p := &s.parser
	switch string([]byte{p.prefix, p.final}) {
	case "?h", "?l":
		return s.setModes(s.setPrivateMode)
	case "?J":
		return s.eraseInDisplay(true)
	case "?K":
		s.eraseInLine(p.params.at(0), true)
	case ">m", ">n", ">u", "<u", "=u":
		// Key encodings of xterm and kitty, which xterm.js ignores.
	default:
		return drop
	}
	return pass
}

func (s *Screen) intermediateCSI() verdict {
	p := &s.parser
	if p.prefix != 0 {
		return drop
	}
	n := p.params.at(0)
	switch string([]byte{p.intermediate, p.final}) {
	case "!p":
		s.softReset()
	case " q":
		s.modes.soft.setCursorStyle(n)
	case `"q`:
		s.protect(n)
	case " @":
		s.shiftColumns((*line).remove, 0)
	case " A":
		s.shiftColumns((*line).insert, 0)
	case "'}":
		s.shiftColumns((*line).insert, s.grid.x%s.cols)
	case "'~":
		s.shiftColumns((*line).remove, s.grid.x%s.cols)
	default:
		return drop
	}
	return pass
}

func (s *Screen) protect(n int) {
	p := s.pen
	switch n {
	case 1:
		p.bg |= protected
	case 0, 2:
		p.bg &^= protected
	}
	s.setPen(p)
}

func (s *Screen) clearTabs(which int) {
	switch g := s.grid; which {
	case 0:
		g.tabs.set(g.x, false)
	case 3:
		g.tabs = tabStops{}
	}
}

func (s *Screen) setRegion(top, bottom int) {
	if bottom == 0 || bottom > s.rows {
		bottom = s.rows
	}
	if bottom > top {
		s.grid.top, s.grid.bottom = top-1, bottom-1
		s.moveTo(0, 0)
	}
}
