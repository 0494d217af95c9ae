package screen

import (
	"math"
	"unicode/utf8"
)

const (
	enq = 0x05
	bel = 0x07
	can = 0x18
	sub = 0x1a
	esc = 0x1b
	del = 0x7f

	// firstText is the first code point after the C1 controls.
	firstText     = 0xa0
	byteOrderMark = 0xfeff
	terminator    = "\x1b\\"
)

type state uint8

const (
	stateGround    state = iota
	stateEscape          // after ESC
	stateCSI             // before a CSI's final byte
	stateBadCSI          // in a malformed CSI
	stateOSC             // in an OSC string
	stateDCSHeader       // before a DCS's final byte
	stateDCS             // in a DCS string
	stateBadDCS          // in a malformed DCS
	stateOther           // in an SOS, PM or APC string
)

// parser holds what has arrived of a character or a sequence.
type parser struct {
	state state

	partial    [utf8.UTFMax]byte
	partialLen int

	// held is the sequence after its two-byte introducer.
	held     []byte
	overlong bool

	prefix byte // one of < = > ?
	// intermediate is 0 for none, and manyIntermediates for more than one.
	intermediate byte
	final        byte
	params       params
}

const manyIntermediates = 0xff

func (s *Screen) parse(data []byte) {
	p := &s.parser
	for len(data) > 0 {
		if utf8.RuneStart(data[0]) {
			p.partialLen = 0
		}
		if p.state == stateGround && p.partialLen == 0 {
			data = data[s.printRun(data):]
			if len(data) == 0 {
				return
			}
		}
		b := data[0]
		data = data[1:]
		if b < utf8.RuneSelf {
			s.step(b)
		} else if r, ok := p.decode(b); ok {
			s.stepNonASCII(r)
		}
	}
}

// decode adds a byte to the partial character. Invalid UTF-8 and byte order
// marks are dropped, as they are in xterm.js.
func (p *parser) decode(b byte) (rune, bool) {
	p.partial[p.partialLen] = b
	p.partialLen++
	sofar := p.partial[:p.partialLen]
	if !utf8.FullRune(sofar) {
		return 0, false
	}
	p.partialLen = 0
	r, size := utf8.DecodeRune(sofar)
	return r, size > 1 && r != byteOrderMark
}

// step handles one ASCII byte that printRun did not consume.
func (s *Screen) step(b byte) {
	p := &s.parser
	switch {
	case b == esc:
		s.endString(terminator)
		p.begin(stateEscape)
	case b == can || b == sub:
		p.begin(stateGround)
		s.control(b)
	case p.state >= stateOSC:
		s.stepString(b)
	case b < ' ':
		// A control acts at once, so it is passed on ahead of the sequence that it interrupts.
		s.control(b)
	case b == del:
	case p.state == stateEscape:
		s.stepEscape(b)
	case b >= '@':
		if p.state == stateCSI {
			p.final = b
			s.dispatchCSI()
		}
		p.state = stateGround
	case p.state == stateCSI:
		p.hold(b)
		if !p.header(b) {
			p.state = stateBadCSI
		}
	}
}

// stepNonASCII handles one character beyond ASCII, in any state.
func (s *Screen) stepNonASCII(r rune) {
	p := &s.parser
	switch {
	case r < firstText:
		s.stepC1(byte(r & 0xff))
	case p.state == stateGround:
		s.printAndPass(r)
	case p.state == stateOSC || p.state == stateDCS:
		var buf [utf8.UTFMax]byte
		for _, b := range utf8.AppendRune(buf[:0], r) {
			p.hold(b)
		}
	case p.state != stateBadCSI && p.state != stateBadDCS:
		p.state = stateGround
	}
}

// stepC1 treats a C1 control as its 7-bit form, which is all viewers ever see.
func (s *Screen) stepC1(b byte) {
	final := b - 0x40
	if final == '\\' {
		s.endString(terminator)
		s.parser.begin(stateGround)
		return
	}
	s.parser.begin(stateEscape)
	switch final {
	case 'D', 'E', 'H', 'P', 'X', '[', ']', '^', '_':
		s.stepEscape(final)
	default:
		s.parser.state = stateGround
		s.dropped()
	}
}

func (s *Screen) stepEscape(b byte) {
	p := &s.parser
	if b < '0' {
		p.addIntermediate(b)
		return
	}
	p.state = stateGround
	if p.intermediate == 0 {
		switch b {
		case '[':
			p.state = stateCSI
		case ']':
			p.state = stateOSC
		case 'P':
			p.state = stateDCSHeader
		case 'X', '^', '_':
			p.state = stateOther
		}
	}
	if p.state == stateGround {
		s.dispatchEscape(p.intermediate, b)
	}
}

func (s *Screen) stepString(b byte) {
	p := &s.parser
	switch {
	case p.state == stateOSC && b == bel:
		s.endString("\a")
		p.begin(stateGround)
	case p.state == stateOSC && b >= ' ' && b != del, p.state == stateDCS && b != del:
		p.hold(b)
	case p.state != stateDCSHeader || b < ' ' || b == del:
	case b >= '@':
		p.final, p.state = b, stateDCS
		p.held = p.held[:0]
	default:
		p.hold(b)
		if !p.header(b) {
			p.state = stateBadDCS
		}
	}
}

// endString acts on the OSC or DCS string in progress, if there is one.
func (s *Screen) endString(end string) {
	switch p := &s.parser; p.state {
	case stateOSC:
		before := len(s.out)
		if !p.overlong {
			s.dispatchOSC(p.held, end)
		}
		s.endSequence(len(s.out) > before)
	case stateDCS:
		if p.prefix == 0 && p.intermediate == '$' && p.final == 'q' {
			s.reportSetting(p.held)
		}
		s.dropped()
	}
}

// begin abandons the sequence in progress.
func (p *parser) begin(next state) {
	p.state = next
	if cap(p.held) > 2*maxShortSequence {
		p.held = nil
	}
	p.held, p.overlong = p.held[:0], false
	p.prefix, p.intermediate = 0, 0
	p.params.reset()
}

func (p *parser) hold(b byte) {
	const framing = len("\x1b]") + len(terminator)
	if len(p.held) >= maxShortSequence-framing &&
		(p.state != stateOSC || string(p.held[:3]) != "52;" || len(p.held) >= MaxSequence-framing) {
		p.overlong = true
		return
	}
	p.held = append(p.held, b)
}

// header parses a byte between a sequence's introducer and its final byte, which must
// already be in p.held. It reports whether the byte is valid at that position.
func (p *parser) header(b byte) bool {
	switch {
	case b < '0':
		p.addIntermediate(b)
	case p.intermediate != 0:
		return false
	case b <= ';':
		p.params.add(b)
	case len(p.held) > 1:
		return false
	default:
		p.prefix = b
	}
	return true
}

func (p *parser) addIntermediate(b byte) {
	if p.intermediate != 0 {
		b = manyIntermediates
	}
	p.intermediate = b
}

// params are the numbers of a sequence. There is always at least one. An
// omitted parameter is 0 and an omitted sub-parameter is -1.
type params struct {
	values   [maxParams]int
	count    int
	subs     [maxParams]int
	subEnd   [maxParams]int // where in subs each parameter's sub-parameters end
	inSub    bool
	skipping bool // digits belong to a number that did not fit
	full     bool
}

func (p *params) reset() {
	p.values[0], p.subEnd[0], p.count = 0, 0, 1
	p.inSub, p.skipping, p.full = false, false, false
}

func (p *params) add(b byte) {
	last := p.count - 1
	switch {
	case p.full:
	case b == ';':
		p.full = p.count == maxParams
		if !p.full {
			p.values[p.count], p.subEnd[p.count] = 0, p.subEnd[last]
			p.count++
			p.inSub, p.skipping = false, false
		}
	case b == ':':
		p.skipping = p.subEnd[last] == maxParams
		if !p.skipping {
			p.subs[p.subEnd[last]] = -1
			p.subEnd[last]++
			p.inSub = true
		}
	case !p.skipping:
		v := &p.values[last]
		if p.inSub {
			v = &p.subs[p.subEnd[last]-1]
		}
		*v = int(min(int64(max(*v, 0))*10+int64(b-'0'), math.MaxInt32))
	}
}

func (p *params) all() []int { return p.values[:p.count] }

// at returns parameter i, or 0 if there is none.
func (p *params) at(i int) int {
	if i >= p.count {
		return 0
	}
	return p.values[i]
}

func (p *params) subsOf(i int) []int {
	if i == 0 {
		return p.subs[:p.subEnd[0]]
	}
	return p.subs[p.subEnd[i-1]:p.subEnd[i]]
}
