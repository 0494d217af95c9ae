package screen

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
)

// The slots after the 256 indexed colours, in the order of OSC 10, 11 and 12.
const (
	slotForeground = 256 + iota
	slotBackground
	slotCursor
	slotCount
)

// palette holds colours as colorRGB, or 0 where there is none.
type palette struct {
	// foreground and background are the viewer's theme.
	foreground, background color
	// overrides holds the colours that the program has set. It is nil until the program sets a colour.
	overrides *[slotCount]color
}

// basicColors are those of xterm.js's default theme.
var basicColors = [16]color{
	0x2e3436, 0xcc0000, 0x4e9a06, 0xc4a000, 0x3465a4, 0x75507b, 0x06989a, 0xd3d7cf,
	0x555753, 0xef2929, 0x8ae234, 0xfce94f, 0x729fcf, 0xad7fa8, 0x34e2e2, 0xeeeeec,
}

func (p *palette) get(slot int) color {
	switch {
	case p.overrides != nil && p.overrides[slot] != 0:
		return p.overrides[slot]
	case slot == slotBackground:
		return p.background
	case slot >= slotForeground:
		return cmp.Or(p.foreground, 0xffffff)
	case slot >= 232:
		return low8(8+(slot-232)*10) * 0x010101
	case slot >= len(basicColors):
		levels, n := [6]color{0x00, 0x5f, 0x87, 0xaf, 0xd7, 0xff}, slot-len(basicColors)
		return levels[n/36]<<16 | levels[n/6%6]<<8 | levels[n%6]
	}
	return basicColors[slot]
}

// restore implements OSC 104, 110, 111 and 112, which reset colours.
func (p *palette) restore(command int, data []byte) {
	switch {
	case p.overrides == nil:
	case command != 104:
		p.overrides[slotForeground+command-110] = 0
	case len(data) == 0:
		clear(p.overrides[:slotForeground])
	default:
		for field := range bytes.SplitSeq(data, semicolon) {
			if slot := parseNumber(field); slot >= 0 && slot < slotForeground {
				p.overrides[slot] = 0
			}
		}
	}
}

// setColors implements OSC 4, 10, 11 and 12, each of which may both set and query colours. It
// reports whether the command can be passed on unchanged. If it cannot, setColors passes on
// only the parts that set a colour.
func (s *Screen) setColors(command int, data []byte) bool {
	isQuery := bytes.ContainsRune(data, '?')
	slot := slotForeground + command - 11
	for len(data) > 0 {
		var spec []byte
		spec, data, _ = bytes.Cut(data, semicolon)
		slot++
		if command == 4 {
			slot = parseNumber(spec)
			if slot >= slotForeground {
				slot = -1
			}
			spec, data, _ = bytes.Cut(data, semicolon)
		}
		switch c := parseColor(spec); {
		case slot < 0 || slot >= slotCount:
		case string(spec) == "?":
			s.reply = appendPaletteEntry(s.reply, slot, s.palette.get(slot))
		case c != 0:
			if s.palette.overrides == nil {
				s.palette.overrides = new([slotCount]color)
			}
			s.palette.overrides[slot] = c
			if isQuery {
				s.out = appendPaletteEntry(s.out, slot, c)
			}
		}
	}
	return !isQuery
}

// appendPaletteEntry appends the command that sets a colour. The reply to a colour query has the same form.
func appendPaletteEntry(buf []byte, slot int, c color) []byte {
	if slot < slotForeground {
		buf = fmt.Appendf(buf, "\x1b]4;%d", slot)
	} else {
		buf = fmt.Appendf(buf, "\x1b]%d", 10+slot-slotForeground)
	}
	return fmt.Appendf(buf, ";rgb:%04x/%04x/%04x"+terminator, c>>16&0xff*0x101, c>>8&0xff*0x101, c&0xff*0x101)
}

// parseColor reads X11's "#RGB" or "rgb:R/G/B", with one to four digits to each
// channel. It returns 0 for anything else.
func parseColor(spec []byte) color {
	text, gap := bytes.TrimPrefix(spec, []byte("#")), 0
	if len(text) == len(spec) {
		if len(spec) < 4 || !bytes.EqualFold(spec[:4], []byte("rgb:")) {
			return 0
		}
		text, gap = spec[4:], 1
	}
	digits := (len(text) - 2*gap) / 3
	if digits < 1 || digits > 4 || len(text) != 3*digits+2*gap {
		return 0
	}
	var c color
	for at := 0; at < len(text); at += digits + gap {
		v, err := strconv.ParseUint(string(text[at:at+digits]), 16, 16)
		if err != nil || gap > 0 && at > 0 && text[at-1] != '/' {
			return 0
		}
		if full := uint64(1)<<(4*digits) - 1; gap > 0 {
			v = (v*255 + full/2) / full
		} else {
			v = v << 8 >> (4 * digits)
		}
		c = c<<8 | color(v&0xff)
	}
	return colorRGB | c
}
