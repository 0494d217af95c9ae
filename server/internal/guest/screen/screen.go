// Package screen is the guest's model of one terminal. It filters a program's
// output for viewers, answers the program's queries, and can describe its state
// to a viewer that joins late.
//
// The model follows xterm.js 6 with Unicode 11 widths, also where that departs
// from DEC's terminals: a restored viewer must agree with a viewer that never left.
package screen

import "github.com/carrel-dev/carrel/server/protocol"

// MaxSequence is the longest escape sequence that is passed on, in bytes. Longer
// sequences are dropped whole. Only a clipboard write may be this long.
const MaxSequence = 512 << 10

// The other limits on what a program can make the model or a viewer hold or do.
const (
	// maxShortSequence bounds every sequence but a clipboard write, in bytes.
	maxShortSequence = 8 << 10
	// maxParams bounds the parameters of a sequence, and its sub-parameters.
	maxParams = 32
	// maxCount bounds the counts that xterm.js loops over.
	maxCount = protocol.MaxCols
	// maxMarks bounds the combining marks of a cell, in bytes.
	maxMarks = 32
	// maxHistoryBytes bounds the encoded scrollback.
	maxHistoryBytes = 2 << 20
	// maxLinkBytes and maxMarkBytes bound the distinct links and marks kept.
	maxLinkBytes = 1 << 20
	maxMarkBytes = 256 << 10
)

// Screen is one terminal. It is not safe for concurrent use.
type Screen struct {
	cols, rows int

	parser parser
	// out and reply are the caller's buffers, for the length of one Feed.
	out, reply []byte

	normal, alt grid
	grid        *grid // the active buffer
	pen         pen
	attr        attr // the attributes that pen gives a cell
	charsets    charsets
	modes       modes

	// lastWidth is the width of the character just printed, which a mark joins
	// and REP repeats. Any control or sequence makes it 0.
	lastWidth int
	// hiddenBreak is set when a dropped sequence has zeroed lastWidth. Viewers did not
	// see that sequence, so they would still join a mark to the previous character.
	hiddenBreak bool

	links, marks pool
	palette      palette
	title        []byte
	titled       bool
}

// New returns a blank terminal. The size is clamped as Resize clamps it.
func New(cols, rows int) *Screen {
	s := &Screen{
		links: pool{budget: maxLinkBytes},
		marks: pool{budget: maxMarkBytes},
	}
	s.cols, s.rows = clampSize(cols, rows)
	s.reset()
	return s
}

// Feed applies program output. It appends to out what viewers should get, and
// to reply what should be written back to the PTY.
//
// Viewers get whole UTF-8 characters and whole sequences, and only sequences
// known to cause no reply from a terminal. The rest of p is dropped, or held
// until a later call completes it.
func (s *Screen) Feed(p, out, reply []byte) (newOut, newReply []byte) {
	s.out, s.reply = out, reply
	s.parse(p)
	newOut, newReply = s.out, s.reply
	s.out, s.reply = nil, nil
	return newOut, newReply
}

// Resize changes the size and reflows wrapped lines. The size is clamped to
// between 2 by 1 and the protocol's maximum.
func (s *Screen) Resize(cols, rows int) {
	cols, rows = clampSize(cols, rows)
	if cols == s.cols && rows == s.rows {
		return
	}
	s.cols, s.rows = cols, rows
	s.normal.resize(cols, rows)
	if s.grid == &s.alt {
		s.alt.resize(cols, rows)
	}
}

// Size returns the current size.
func (s *Screen) Size() (cols, rows int) { return s.cols, s.rows }

// SetColors sets the theme that colour queries report until the program sets
// colours of its own. Each is "#rrggbb", or "" for white on black.
func (s *Screen) SetColors(foreground, background string) {
	s.palette.foreground = parseColor([]byte(foreground))
	s.palette.background = parseColor([]byte(background))
}

func clampSize(cols, rows int) (int, int) {
	return clamp(cols, 2, protocol.MaxCols), clamp(rows, 1, protocol.MaxRows)
}

func clamp(v, low, high int) int { return max(low, min(v, high)) }

// reset implements RIS (full reset). It keeps the title, the palette and the persistent modes.
func (s *Screen) reset() {
	s.normal = grid{historyLimit: protocol.ScrollbackLines}
	s.normal.open(s.cols, s.rows, 0)
	s.alt = grid{}
	s.grid = &s.normal
	s.setPen(pen{})
	s.charsets = charsets{}
	s.modes = modes{persistent: s.modes.persistent}
}

// softReset implements DECSTR.
func (s *Screen) softReset() {
	g := s.grid
	g.top, g.bottom = 0, s.rows-1
	g.saved = savedCursor{line: g.history.count}
	s.setPen(pen{})
	s.charsets = charsets{}
	s.modes.soft = softModes{}
	s.modes.persistent.cursorHidden = false
}
