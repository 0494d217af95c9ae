package screen

const (
	shiftOut = 0x0e
	shiftIn  = 0x0f
)

// control applies and passes on a C0 control, unless it asks for an answerback.
func (s *Screen) control(b byte) {
	if b == enq {
		s.dropped()
		return
	}
	s.execute(b)
	s.out = append(s.out, b)
	s.endSequence(true)
}

func (s *Screen) execute(b byte) {
	g := s.grid
	s.lastWidth = 0
	switch b {
	case '\r':
		g.x = 0
	case '\n', '\v', '\f':
		s.lineFeed()
	case '\b':
		s.backspace()
	case '\t':
		s.tab(1, 1)
	case shiftOut:
		s.charsets.shift(1)
	case shiftIn:
		s.charsets.shift(0)
	}
}

// dispatchEscape applies and passes on a known ESC sequence and drops any other.
func (s *Screen) dispatchEscape(intermediate, final byte) {
	known := false
	switch intermediate {
	case 0:
		known = s.plainEscape(final)
	case '#':
		known = final == '8'
		if known {
			s.alignmentPattern()
		}
	case '%':
		known = final == '@' || final == 'G'
		if known {
			s.charsets.shift(0)
			s.charsets.designate(0, 'B')
			// xterm.js treats the two alike, but ESC % @ takes other terminals out
			// of UTF-8, after which they would find C1 controls in plain text.
			final = 'G'
		}
	case '(', ')', '*', '+':
		known = s.charsets.designate(int(intermediate-'('), final)
	case '-', '.':
		known = s.charsets.designate(int(intermediate-'-')+1, final)
	}
	if known {
		s.out = append(s.out, esc)
		if intermediate != 0 {
			s.out = append(s.out, intermediate)
		}
		s.out = append(s.out, final)
	}
	s.endSequence(known)
}

func (s *Screen) plainEscape(final byte) bool {
	g := s.grid
	switch final {
	case '7':
		s.saveCursor()
	case '8':
		s.restoreCursor()
	case 'D':
		s.index()
	case 'E':
		g.x = 0
		s.index()
	case 'H':
		g.tabs.set(g.x, true)
	case 'M':
		s.reverseIndex()
	case '=', '>':
		s.modes.soft.keypad = final == '='
	case 'c':
		s.reset()
	case '~':
		s.charsets.shift(1)
	case 'n', '}':
		s.charsets.shift(2)
	case 'o', '|':
		s.charsets.shift(3)
	default:
		return false
	}
	return true
}

// alignmentPattern implements DECALN, which fills the screen with "E".
func (s *Screen) alignmentPattern() {
	g, p := s.grid, s.pen
	p.extended = false
	s.moveTo(0, 0)
	for _, l := range g.lines[g.y:] {
		l.clear(0)
		cells := l.claim(0, s.cols, 0)
		for i := range cells {
			cells[i] = cell{r: 'E', attr: p.cellAttr()}
		}
	}
}
