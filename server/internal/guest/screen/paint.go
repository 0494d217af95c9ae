package screen

import (
	"strconv"
	"unicode/utf8"
)

// maxPaintedLinks bounds the bytes that one history or one screen spends on
// links, since a link is written in full wherever it resumes.
const maxPaintedLinks = 2 << 20

// painter writes the sequences that draw cells on a viewer whose modes are the defaults.
type painter struct {
	s   *Screen
	buf []byte

	attr       attr // the viewer's current attributes
	linkBudget int
	// rowDirty is set if the viewer's row may hold more than default blanks.
	rowDirty bool
}

func (p *painter) write(text string) { p.buf = append(p.buf, text...) }

func (p *painter) csi(final byte, params ...int) { p.buf = appendCSI(p.buf, 0, final, params...) }

// paintGrid draws every line, starting from the top left of a blank buffer. It sets the
// saved cursor when it reaches that cursor's line.
func (p *painter) paintGrid(g *grid) {
	index := 0
	saveAt := min(g.saved.line, g.history.count+len(g.lines)-1)
	saves := func(index int) bool { return index == saveAt && g.saved != savedCursor{} }
	paint := func(l, next *line) {
		if index == 0 && l.wrapped {
			p.wrapFirstLine()
		}
		if saves(index) {
			p.saveCursor(g.saved)
		}
		x := p.paintLine(l)
		index++
		if next != nil {
			p.advance(l, next, x, saves(index))
		}
	}
	p.linkBudget, p.rowDirty = maxPaintedLinks, false
	for l, next := range g.history.all() {
		if next == nil {
			next = g.lines[0]
		}
		paint(l, next)
	}
	p.linkBudget = maxPaintedLinks
	for y, l := range g.lines[:len(g.lines)-1] {
		paint(l, g.lines[y+1])
	}
	paint(g.lines[len(g.lines)-1], nil)
	p.setAttr(attr{})
}

// wrapFirstLine marks the first line as the continuation of a line that has scrolled out of the history.
func (p *painter) wrapFirstLine() {
	p.csi('G', p.s.cols)
	p.write("  ")
	if p.s.rows == 1 {
		p.write("\x1b[3J\r")
	} else {
		p.write("\x1b[S\x1b[H")
	}
	p.rowDirty = true
}

// saveCursor saves c on the current row, and returns to its first column.
func (p *painter) saveCursor(c savedCursor) {
	p.applySaved(c)
	p.write("\x1b7\r")
	if c.charset != 0 {
		p.designate(0, 0)
	}
}

// applySaved moves to the column of c, and selects its pen and character set.
func (p *painter) applySaved(c savedCursor) {
	p.csi('G', c.x+1)
	p.setAttr(c.pen.cellAttr())
	if c.charset != 0 {
		p.designate(0, c.charset)
	}
}

func (p *painter) designate(slot int, set charset) {
	if set == 0 {
		set = 'B'
	}
	p.buf = append(p.buf, esc, "()*+"[slot], byte(set))
}

// paintLine draws a line from the first column, and returns the column where the cursor ends.
func (p *painter) paintLine(l *line) int {
	cols := p.s.cols
	for x := 0; x < cols; {
		c := l.at(x)
		if c.r != 0 {
			p.paintCell(c)
			x++
			continue
		}
		end := x + 1
		for end < len(l.cells) && l.cells[end] == c {
			end++
		}
		if end >= len(l.cells) && c.bg == l.fill {
			end = cols
		}
		if c.bg != 0 || p.rowDirty {
			p.setAttr(c.attr)
			p.csi('X', end-x)
		}
		if end == cols {
			return x
		}
		p.csi('C', end-x)
		x = end
	}
	return cols
}

func (p *painter) paintCell(c cell) {
	if c.r == rightHalf {
		return
	}
	p.setAttr(c.attr)
	if c.r >= firstText && runeWidth(c.r) == 0 {
		p.write("\x00") // Otherwise the mark would join the previous cell.
	}
	p.buf = utf8.AppendRune(p.buf, c.r)
	if c.marks != 0 {
		p.write(p.s.marks.get(c.marks))
	}
}

// advance moves from column x of l to the start of next. Unless mustMove is set,
// it may leave a pending wrap for next's first character to complete.
func (p *painter) advance(l, next *line, x int, mustMove bool) {
	cols := p.s.cols
	first := next.at(0).r
	p.rowDirty = next.wrapped
	switch {
	case !next.wrapped:
		// A line that scrolls in is filled with the current background.
		if p.attr.background() != 0 {
			p.setAttr(attr{})
		}
		p.write("\r\n")
	case x < cols:
		// A wide character wraps from the last column and leaves that blank.
		p.csi('G', cols)
		p.setAttr(l.at(cols - 1).attr)
		p.write("\u3000\r")
	case mustMove || first == 0 || runeWidth(first) == 0:
		p.write(" \r")
	}
}

func (p *painter) setAttr(a attr) {
	if a == p.attr {
		return
	}
	if a.link != p.attr.link {
		p.setLink(a.link)
		p.attr.link = a.link
	}
	if a == p.attr {
		return
	}
	p.attr = a
	p.write("\x1b[0")
	for _, f := range sgrFlags {
		if a.fg&f.fg != 0 || a.bg&f.bg != 0 {
			p.param(';', low8(f.on))
		}
	}
	if style := a.underline >> styleShift; style != 0 {
		p.write(";4")
		if style > 1 {
			p.param(':', style)
		}
	}
	p.color(30, a.fg)
	p.color(40, a.bg)
	if a.underline&colorBits == colorUnset {
		p.write(";59")
	} else {
		p.color(50, a.underline)
	}
	p.write("m")
	if a.bg&protected != 0 {
		p.write("\x1b[1\"q")
	}
}

func (p *painter) setLink(id uint32) {
	link := p.s.links.get(id)
	if link == "" || len(link) > p.linkBudget {
		link = ";"
	}
	p.linkBudget -= len(link)
	p.write("\x1b]8;")
	p.write(link)
	p.write(terminator)
}

func (p *painter) param(separator byte, n uint32) {
	p.buf = strconv.AppendUint(append(p.buf, separator), uint64(n), 10)
}

// color writes the SGR parameters for c. base is 30 for the foreground, 40 for the background and 50 for the underline.
func (p *painter) color(base uint32, c color) {
	low := c & 0xff
	switch c & colorKind {
	case colorBasic:
		p.param(';', base+low%8+low/8*60)
	case colorIndexed:
		p.param(';', base+8)
		p.write(";5")
		p.param(';', low)
	case colorRGB:
		p.param(';', base+8)
		p.write(";2")
		p.param(';', c>>16&0xff)
		p.param(';', c>>8&0xff)
		p.param(';', low)
	}
}
