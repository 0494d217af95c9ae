package screen

import "fmt"

// answerCSI answers the control sequence just parsed, if it is a query that
// xterm.js would answer. A reply holds only fixed text and numbers.
func (s *Screen) answerCSI() {
	p, g := &s.parser, s.grid
	n := p.params.at(0)
	if p.overlong {
		return
	}
	if p.intermediate != 0 {
		if p.intermediate == '$' && p.final == 'p' {
			s.reportMode(p.prefix, n)
		}
		return
	}
	type query struct {
		prefix byte
		n      int
		final  byte
	}
	switch (query{p.prefix, n, p.final}) {
	case query{0, 0, 'c'}:
		s.reply = append(s.reply, "\x1b[?1;2c"...)
	case query{'>', 0, 'c'}:
		s.reply = append(s.reply, "\x1b[>0;276;0c"...)
	case query{'>', 0, 'q'}:
		s.reply = append(s.reply, "\x1bP>|xterm.js(6.0.0)"+terminator...)
	case query{0, 5, 'n'}:
		s.reply = append(s.reply, "\x1b[0n"...)
	case query{0, 6, 'n'}, query{'?', 6, 'n'}:
		s.reply = appendCSI(s.reply, p.prefix, 'R', g.y+1, g.x+1)
	case query{0, 18, 't'}:
		s.reply = appendCSI(s.reply, 0, 't', 8, s.rows, s.cols)
	}
}

// The states of a mode in a DECRPM reply.
const (
	statusUnknown = iota
	statusOn
	statusOff
	statusAlwaysOn
	statusAlwaysOff
)

func status(on bool) int {
	if on {
		return statusOn
	}
	return statusOff
}

// reportMode answers DECRQM, the query for a mode.
func (s *Screen) reportMode(prefix byte, mode int) {
	switch prefix {
	case 0:
		s.reply = append(appendCSI(s.reply, prefix, '$', mode, s.modeStatus(mode)), 'y')
	case '?':
		s.reply = append(appendCSI(s.reply, prefix, '$', mode, s.privateModeStatus(mode)), 'y')
	}
}

func (s *Screen) modeStatus(mode int) int {
	switch mode {
	case 2:
		return statusAlwaysOff
	case 12:
		return statusAlwaysOn
	case modeInsert:
		return status(s.modes.soft.insert)
	case modeNewline:
		return status(s.modes.persistent.newline)
	}
	return statusUnknown
}

func (s *Screen) privateModeStatus(mode int) int {
	m := &s.modes
	if flag := m.soft.plain(mode); flag != nil {
		return status(*flag)
	}
	switch mode {
	case modeOrigin:
		return status(m.soft.origin)
	case modeWrap:
		return status(!m.soft.noWrap)
	case modeBlink:
		return status(m.persistent.blink)
	case modeCursor:
		return status(!m.persistent.cursorHidden)
	case 9, 1000, 1002, 1003:
		return status(m.mouse == mode)
	case 1006, 1016:
		return status(m.mouseEncoding == mode)
	case modeAlternate, 1047, modeSaveAndAlternate:
		return status(s.grid == &s.alt)
	case modeSaveCursor:
		return statusOn
	case 8:
		return statusAlwaysOn
	case 67, 1005, 1015:
		return statusAlwaysOff
	}
	return statusUnknown
}

// reportSetting answers DECRQSS, the query for a setting. Like xterm.js, it always reports
// the default pen and a block cursor.
func (s *Screen) reportSetting(name []byte) {
	answer := "0$r"
	switch string(name) {
	case `"q`:
		answer = `1$r0"q`
		if s.pen.bg&protected != 0 {
			answer = `1$r1"q`
		}
	case `"p`:
		answer = `1$r61;1"p`
	case "r":
		answer = fmt.Sprintf("1$r%d;%dr", s.grid.top+1, s.grid.bottom+1)
	case "m":
		answer = "1$r0m"
	case " q":
		answer = "1$r2 q"
		if s.modes.persistent.blink {
			answer = "1$r1 q"
		}
	}
	s.reply = append(s.reply, "\x1bP"+answer+terminator...)
}
