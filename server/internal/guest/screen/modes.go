package screen

import "cmp"

// modes are grouped by what resets them in xterm.js. Zero is the default.
type modes struct {
	soft       softModes       // reset by DECSTR (soft reset) and RIS (full reset)
	persistent persistentModes // reset by neither, except that DECSTR shows the cursor

	// mouse and mouseEncoding are mode numbers, which RIS resets.
	mouse, mouseEncoding int
}

type softModes struct {
	insert, origin, noWrap, reverseWrap bool
	cursorKeys, keypad                  bool
	bracketedPaste, focus, synchronized bool
	cursorStyle                         int // as DECSCUSR sets it
}

type persistentModes struct {
	newline, cursorHidden bool
	// blinkChosen is set once the program has overridden the viewer's preference.
	blink, blinkChosen bool
}

// Mode numbers that more than one place needs.
const (
	modeInsert  = 4
	modeNewline = 20

	modeOrigin           = 6
	modeWrap             = 7
	modeBlink            = 12
	modeCursor           = 25
	modeAlternate        = 47
	modeSaveCursor       = 1048
	modeSaveAndAlternate = 1049 // modeSaveCursor and modeAlternate together
)

// plainModes are the private modes that are only a flag, and off by default.
var plainModes = [...]int{1, 45, 66, 1004, 2004, 2026}

func (m *softModes) plain(mode int) *bool {
	switch mode {
	case 1:
		return &m.cursorKeys
	case 45:
		return &m.reverseWrap
	case 66:
		return &m.keypad
	case 1004:
		return &m.focus
	case 2004:
		return &m.bracketedPaste
	case 2026:
		return &m.synchronized
	}
	return nil
}

func (m *softModes) setCursorStyle(n int) {
	const styles = 6
	if n > styles {
		// An unknown style keeps the shape, and still chooses whether to blink.
		// 7 and 8 stand for the viewer's own shape.
		n = cmp.Or(m.cursorStyle+m.cursorStyle%2, 8) - n%2
	}
	m.cursorStyle = n
}

// setModes implements SM and RM (set and reset mode). Viewers are sent only the modes that set accepts.
func (s *Screen) setModes(set func(mode int, on bool) bool) verdict {
	params, kept := &s.parser.params, 0
	for _, mode := range params.all() {
		if set(mode, s.parser.final == 'h') {
			params.values[kept] = mode
			kept++
		}
	}
	if kept == 0 {
		return drop
	}
	params.count = kept
	return rewrite
}

func (s *Screen) setMode(mode int, on bool) bool {
	switch mode {
	case modeInsert:
		s.modes.soft.insert = on
	case modeNewline:
		s.modes.persistent.newline = on
	default:
		return false
	}
	return true
}

// setPrivateMode refuses every mode that it does not know, including the modes
// that make a terminal report its size (2048) or its colour scheme (2031).
func (s *Screen) setPrivateMode(mode int, on bool) bool {
	m := &s.modes
	if flag := m.soft.plain(mode); flag != nil {
		*flag = on
		return true
	}
	switch mode {
	case 2:
		// Resetting this mode would put other terminals in VT52 mode.
		if on {
			s.charsets = charsets{level: s.charsets.level}
		}
		return on
	case modeOrigin:
		m.soft.origin = on
		s.moveTo(0, 0)
	case modeWrap:
		m.soft.noWrap = !on
	case modeBlink:
		m.persistent.blink, m.persistent.blinkChosen = on, true
	case modeCursor:
		m.persistent.cursorHidden = !on
	case 9, 1000, 1002, 1003:
		m.mouse = modeIf(on, mode)
	case 1006, 1016:
		m.mouseEncoding = modeIf(on, mode)
	case modeAlternate, 1047, modeSaveCursor, modeSaveAndAlternate:
		s.switchContext(mode, on)
	case 4, 5, 8, 1005, 1007, 1015, 1034, 1036, 1039:
		// Harmless in other terminals; xterm.js ignores them.
	default:
		return false
	}
	return true
}

func modeIf(on bool, mode int) int {
	if on {
		return mode
	}
	return 0
}

func (s *Screen) switchContext(mode int, on bool) {
	saves := mode == modeSaveCursor || mode == modeSaveAndAlternate
	if saves && on {
		s.saveCursor()
	}
	if mode != modeSaveCursor {
		s.useAlternate(on)
	}
	if saves && !on {
		s.restoreCursor()
	}
}
