package screen

import (
	"encoding/binary"
	"iter"
	"unicode/utf8"
)

// history is the scrollback: a queue of encoded lines, which take about one byte for each character.
//
// A record is a 32-bit header and a body. The header's lowest bit is line.wrapped, and the
// other bits are the length of the body. The body is UTF-8, mixed with the codes below.
type history struct {
	buf   []byte
	start int // of the oldest record
	count int
}

const headerSize = 4

const (
	codeBlank     = 0x00
	codeRightHalf = 0x01
	codeMarks     = 0x02 // followed by 32 bits for the previous cell's marks
	codeFill      = 0x03 // followed by 32 bits for line.fill
	codeFG        = 0x04 // each of these four is followed by 32 bits of attr for the cells that follow
	codeBG        = 0x05
	codeUnderline = 0x06
	codeLink      = 0x07
)

var order = binary.LittleEndian

func (h *history) push(l *line) {
	const worstCell = 5*5 + utf8.UTFMax
	h.reserve(headerSize + 5 + len(l.cells)*worstCell)
	at := len(h.buf)
	plain := packPlain(h.buf[at+headerSize:cap(h.buf)], l.cells)
	buf := h.buf[:at+headerSize+plain]
	var current attr
	for i := plain; i < len(l.cells); i++ {
		c := &l.cells[i]
		if c.attr != current {
			buf = appendAttrChange(buf, current, c.attr)
			current = c.attr
		}
		if c.r == rightHalf {
			buf = append(buf, codeRightHalf)
		} else {
			buf = utf8.AppendRune(buf, c.r)
		}
		if c.marks != 0 {
			buf = appendCode(buf, codeMarks, c.marks)
		}
	}
	if l.fill != 0 {
		buf = appendCode(buf, codeFill, l.fill)
	}
	order.PutUint32(buf[at:], uint32((len(buf)-at-headerSize)<<1&0xffffff))
	if l.wrapped {
		buf[at] |= 1
	}
	h.buf = buf
	h.count++
}

// packPlain encodes the leading cells of unstyled ASCII, and counts them.
// Most output passes through this loop, which has one branch for each cell.
func packPlain(dst []byte, cells []cell) int {
	dst = dst[:len(cells)]
	for i := range cells {
		c := &cells[i]
		if c.fg|c.bg|c.underline|c.link|c.marks|uint32(c.r>>7&0xffff) != 0 {
			return i
		}
		dst[i] = byte(c.r & 0x7f)
	}
	return len(cells)
}

func appendCode(buf []byte, code byte, value uint32) []byte {
	return order.AppendUint32(append(buf, code), value)
}

func appendAttrChange(buf []byte, from, to attr) []byte {
	if to.fg != from.fg {
		buf = appendCode(buf, codeFG, to.fg)
	}
	if to.bg != from.bg {
		buf = appendCode(buf, codeBG, to.bg)
	}
	if to.underline != from.underline {
		buf = appendCode(buf, codeUnderline, to.underline)
	}
	if to.link != from.link {
		buf = appendCode(buf, codeLink, to.link)
	}
	return buf
}

// reserve makes room for n more bytes. It reuses the space of trimmed records,
// and leaves enough slack that moving the rest is cheap on average.
func (h *history) reserve(n int) {
	if cap(h.buf)-len(h.buf) >= n {
		return
	}
	live, buf := h.buf[h.start:], h.buf[:0]
	if need := len(live) + n; cap(buf) < need+need/8 {
		buf = make([]byte, 0, need+need/3)
	}
	h.buf, h.start = append(buf, live...), 0
}

// next returns the offset of the record that follows the record at offset.
func (h *history) next(offset int) int {
	return offset + headerSize + int(order.Uint32(h.buf[offset:])>>1)
}

func (h *history) offsetOf(index int) int {
	offset := h.start
	for range index {
		offset = h.next(offset)
	}
	return offset
}

// trim drops the oldest lines until both limits are met.
func (h *history) trim(lines, bytes int) {
	for h.count > lines || len(h.buf)-h.start > bytes {
		h.start = h.next(h.start)
		h.count--
	}
}

// cut keeps the oldest n lines. It returns the rest, valid until the next push.
func (h *history) cut(n int) history {
	rest := history{buf: h.buf, start: h.offsetOf(n), count: h.count - n}
	h.buf, h.count = h.buf[:rest.start], n
	return rest
}

func (h *history) unwrap(index int) { h.buf[h.offsetOf(index)] &^= 1 }

// all yields each line, oldest first, together with the next line or nil. Later
// iterations overwrite both.
func (h *history) all() iter.Seq2[*line, *line] {
	return func(yield func(l, next *line) bool) {
		l, next := new(line), new(line)
		for offset := h.start; offset < len(h.buf); offset = h.next(offset) {
			h.decode(offset, next)
			if offset > h.start && !yield(l, next) {
				return
			}
			l, next = next, l
		}
		if h.count > 0 {
			yield(l, nil)
		}
	}
}

func (h *history) decode(offset int, l *line) {
	l.clear(0)
	l.wrapped = h.buf[offset]&1 != 0
	var c cell
	for body := h.buf[offset+headerSize : h.next(offset)]; len(body) > 0; {
		code, size := body[0], 1
		switch {
		case code == codeRightHalf:
			c.r = rightHalf
		case code == codeBlank || code >= ' ':
			c.r, size = utf8.DecodeRune(body)
		default:
			l.applyCode(&c.attr, code, order.Uint32(body[1:]))
			body = body[5:]
			continue
		}
		l.cells = append(l.cells, c)
		body = body[size:]
	}
}

func (l *line) applyCode(current *attr, code byte, value uint32) {
	switch code {
	case codeMarks:
		l.cells[len(l.cells)-1].marks = value
	case codeFill:
		l.fill = value
	case codeFG:
		current.fg = value
	case codeBG:
		current.bg = value
	case codeUnderline:
		current.underline = value
	case codeLink:
		current.link = value
	}
}
