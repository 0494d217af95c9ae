package screen

import "unicode/utf8"

// printRun applies and passes on the text and plain controls that data starts
// with, and returns their length. It takes every printable ASCII byte, and
// leaves to the parser whatever may have to be held back or dropped.
func (s *Screen) printRun(data []byte) int {
	i := 0
scan:
	for i < len(data) {
		switch b := data[i]; {
		case b >= ' ' && b < del:
			start := i
			for i++; i < len(data) && data[i]-' ' < del-' '; {
				i++
			}
			s.printASCII(data[start:i])
		case b >= bel && b <= '\r':
			s.execute(b)
			i++
		case b > del:
			r, size := utf8.DecodeRune(data[i:])
			width := runeWidth(r)
			if size == 1 || width == 0 {
				break scan
			}
			s.put(r, width)
			i += size
		default:
			break scan
		}
	}
	if i > 0 {
		s.out = append(s.out, data[:i]...)
		s.hiddenBreak = false
	}
	return i
}

// printAndPass prints and passes on a character beyond ASCII that printRun did not consume.
func (s *Screen) printAndPass(r rune) {
	width := runeWidth(r)
	if width == 0 && s.hiddenBreak {
		s.out = append(s.out, 0)
	}
	s.hiddenBreak = false
	if width > 0 || s.lastWidth == 0 {
		s.put(r, width)
	} else if !s.addMark(r) {
		return
	}
	s.out = utf8.AppendRune(s.out, r)
}

func (s *Screen) printASCII(text []byte) {
	if s.charsets.active != 0 || s.modes.soft.insert {
		for _, b := range text {
			s.put(s.charsets.active.translate(rune(b)), 1)
		}
		return
	}
	g, c := s.grid, cell{attr: s.attr}
	for len(text) > 0 {
		if g.x >= s.cols {
			s.overflow()
		}
		n := min(len(text), s.cols-g.x)
		cells := g.lines[g.y].claim(g.x, n, c.background())
		for i, b := range text[:len(cells)] {
			cells[i].r, cells[i].marks, cells[i].attr = rune(b), 0, c.attr
		}
		g.x += n
		text = text[n:]
	}
	s.lastWidth = 1
}

// put prints one character. A mark with nothing to join has width 0, and still
// takes a cell; past the last column it is lost, yet moves the cursor.
func (s *Screen) put(r rune, width int) {
	g, bg := s.grid, s.attr.background()
	s.lastWidth = width
	if g.x+width > s.cols {
		s.overflow()
		if g.x+width > s.cols {
			return
		}
	}
	if g.x < s.cols {
		l := g.lines[g.y]
		if s.modes.soft.insert && width > 0 {
			l.split(g.x, bg)
			l.insert(g.x, width, s.cols, bg)
		}
		cells := l.claim(g.x, max(width, 1), bg)
		cells[0] = cell{r: r, attr: s.attr}
		if width == 2 {
			cells[1] = cell{r: rightHalf, attr: s.attr}
		}
	}
	g.x += max(width, 1)
}

// overflow moves the cursor when the next character does not fit on the line.
func (s *Screen) overflow() {
	g, bg := s.grid, s.attr.background()
	if s.modes.soft.noWrap {
		g.x = s.cols - 1
		return
	}
	if g.x < s.cols {
		g.lines[g.y].erase(g.x, s.cols, s.cols, bg)
	}
	g.x = 0
	g.down(bg)
	g.lines[g.y].wrapped = true
}

// lastCell returns the character just printed, or nil.
func (s *Screen) lastCell() *cell {
	g := s.grid
	l, x := g.lines[g.y], g.x-s.lastWidth
	if s.lastWidth == 0 || x < 0 || x >= len(l.cells) || l.cells[x].r <= 0 {
		return nil
	}
	return &l.cells[x]
}

// addMark adds the combining mark r to the character just printed, and reports whether its cell had room.
func (s *Screen) addMark(r rune) bool {
	c := s.lastCell()
	if c == nil {
		return false
	}
	var buf [maxMarks + utf8.UTFMax]byte
	marks := utf8.AppendRune(append(buf[:0], s.marks.get(c.marks)...), r)
	if len(marks) > maxMarks {
		return false
	}
	c.marks = s.marks.add(marks)
	return true
}

// repeat implements REP (repeat character). It reports whether there was a character to repeat.
func (s *Screen) repeat(count int) bool {
	last := s.lastCell()
	if last == nil {
		return false
	}
	r, marks := s.charsets.active.translate(last.r), last.marks
	for range count {
		s.put(r, runeWidth(r))
		if c := s.lastCell(); c != nil {
			c.marks = marks
		}
	}
	return true
}

// endSequence updates the state after a control or sequence. passed says whether viewers were sent it.
func (s *Screen) endSequence(passed bool) {
	s.hiddenBreak = !passed && (s.hiddenBreak || s.lastWidth > 0)
	s.lastWidth = 0
}

func (s *Screen) dropped() { s.endSequence(false) }
