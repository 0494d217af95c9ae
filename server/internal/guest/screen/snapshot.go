package screen

// Snapshot returns the bytes that bring a freshly reset xterm.js of the same
// size to the state of a viewer that saw all of Feed's output, so that later output
// has the same effect on both. They hold no query, bell or clipboard write.
func (s *Screen) Snapshot() []byte {
	h := &s.normal.history
	p := &painter{s: s, buf: make([]byte, 0, len(h.buf)-h.start+s.cols*s.rows+256)}
	p.restorePersistent()

	if s.grid != &s.alt && s.alt.saved != (savedCursor{}) {
		p.privateMode(modeAlternate, true)
		p.csi('H', s.alt.saved.line+1)
		p.saveCursor(s.alt.saved)
		p.setAttr(attr{})
		p.privateMode(modeAlternate, false)
		p.csi('H')
	}
	p.restoreGrid(&s.normal)
	if s.grid == &s.alt {
		p.enterAlternate()
		p.restoreGrid(&s.alt)
	}

	p.restoreModes()
	p.restoreCursor()
	return p.buf
}

func (p *painter) mode(prefix byte, mode int, on bool) {
	final := byte('l')
	if on {
		final = 'h'
	}
	p.buf = appendCSI(p.buf, prefix, final, mode)
}

func (p *painter) privateMode(mode int, on bool) { p.mode('?', mode, on) }

// restorePersistent sets the state that a reset keeps, which may be stale in a
// viewer that has shown this terminal before.
func (p *painter) restorePersistent() {
	s, m := p.s, p.s.modes.persistent
	p.mode(0, modeNewline, m.newline)
	p.privateMode(modeCursor, !m.cursorHidden)
	if m.blinkChosen {
		p.privateMode(modeBlink, m.blink)
	}
	if s.titled {
		p.write("\x1b]2;" + string(s.title) + terminator)
	}
	if s.palette.overrides == nil {
		return
	}
	for _, restore := range [...]string{"104", "110", "111", "112"} {
		p.write("\x1b]" + restore + terminator)
	}
	for slot, c := range s.palette.overrides {
		if c != 0 {
			p.buf = appendPaletteEntry(p.buf, slot, c)
		}
	}
}

func (p *painter) restoreGrid(g *grid) {
	p.paintGrid(g)

	var regular tabStops
	regular.extend(g.cols)
	for x := range g.cols {
		if g.tabs.has(x) == regular.has(x) {
			continue
		}
		p.csi('G', x+1)
		if g.tabs.has(x) {
			p.write("\x1bH")
		} else {
			p.csi('g')
		}
	}
	if g.top != 0 || g.bottom != len(g.lines)-1 {
		p.csi('r', g.top+1, g.bottom+1)
	}
}

// enterAlternate switches to the alternate buffer. It leaves the normal buffer's cursor on its row,
// which a resize depends on. It prefers mode 1049, which every terminal has, unless that would
// overwrite the saved cursor.
func (p *painter) enterAlternate() {
	g := &p.s.normal
	p.csi('H', g.y+1)
	if g.saved.line == g.history.count+g.y && g.saved.pen.attr.background() == 0 && g.saved.charset == 0 {
		p.applySaved(g.saved)
		p.privateMode(modeSaveAndAlternate, true)
	} else {
		p.privateMode(modeAlternate, true)
	}
	p.csi('H')
}

// restoreModes sets all but insert mode, which would disturb restoreCursor.
func (p *painter) restoreModes() {
	m := &p.s.modes
	for _, mode := range plainModes {
		if *m.soft.plain(mode) {
			p.privateMode(mode, true)
		}
	}
	if m.soft.keypad {
		p.write("\x1b=") // more terminals know this than mode 66
	}
	for _, mode := range [...]int{m.mouse, m.mouseEncoding, modeIf(m.soft.origin, modeOrigin)} {
		if mode != 0 {
			p.privateMode(mode, true)
		}
	}
	if m.soft.noWrap {
		p.privateMode(modeWrap, false)
	}
	if m.soft.cursorStyle != 0 {
		p.csi(' ', m.soft.cursorStyle)
		p.write("q")
	}
}

// restoreCursor sets the cursor and all that decides what the next character
// does. No sequence sets a pending wrap, or the character that a mark joins, so
// for those it prints a character again.
func (p *painter) restoreCursor() {
	s, g := p.s, p.s.grid
	sets := s.charsets
	p.linkBudget = maxPaintedLinks

	// Only DECRC makes a set active without designating it, and it also moves
	// the cursor, so that case comes first.
	viaSaved := sets.active != sets.slots[sets.level] && sets.active == g.saved.charset
	if viaSaved {
		p.restoreCharsets(sets)
		p.write("\x1b8\x1b[0m")
		p.attr = attr{}
	}

	last := s.reprintable()
	switch {
	case last != nil:
		p.moveTo(g.x - s.lastWidth)
		if s.modes.soft.insert {
			p.csi('P', s.lastWidth)
		}
	case g.x >= s.cols:
		p.restorePendingWrap()
	default:
		p.moveTo(g.x)
	}

	if !viaSaved {
		sets.slots[sets.level] = sets.active
		p.restoreCharsets(sets)
	}
	if s.modes.soft.insert {
		p.mode(0, modeInsert, true)
	}
	pen := s.attr
	if !s.pen.extended {
		pen.underline |= s.pen.underline & colorBits // This colour applies once an underline is turned on.
	}
	p.setAttr(pen)
	if last != nil {
		p.paintCell(cell{r: sets.active.source(last.r), marks: last.marks, attr: pen})
	}
}

// reprintable returns the character just printed. It returns nil if a resize has since put
// another character before the cursor, which printing again would change.
func (s *Screen) reprintable() *cell {
	c, set := s.lastCell(), s.charsets.active
	if c == nil || c.attr != s.attr || runeWidth(c.r) != s.lastWidth || set.translate(set.source(c.r)) != c.r {
		return nil
	}
	return c
}

func (p *painter) moveTo(x int) {
	g := p.s.grid
	y := g.y
	if p.s.modes.soft.origin {
		y = max(y-g.top, 0)
	}
	p.csi('H', y+1, x+1)
}

func (p *painter) restorePendingWrap() {
	g := p.s.grid
	l, x := g.lines[g.y], g.cols-1
	if l.at(x).r == rightHalf {
		x--
	}
	p.moveTo(x)
	c := l.at(x)
	if c.r == 0 {
		c.r = ' '
	}
	p.paintCell(c)
	if len(l.cells) == 0 {
		p.csi('K', eraseBefore)
	}
	// A NUL keeps later marks from joining the character. A mark after the NUL is lost,
	// but moves the cursor one column further.
	p.write("\x00")
	if g.x > g.cols {
		p.write("\u200b")
	}
}

func (p *painter) restoreCharsets(sets charsets) {
	for slot, set := range sets.slots {
		if set != 0 {
			p.designate(slot, set)
		}
	}
	p.write([...]string{"", "\x0e", "\x1bn", "\x1bo"}[sets.level])
}
