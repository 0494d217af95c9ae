package screen

import "bytes"

var semicolon = []byte{';'}

// dispatchOSC applies an operating system command, and passes it on if it is
// listed here and is not a query.
func (s *Screen) dispatchOSC(body []byte, end string) {
	name, data, _ := bytes.Cut(body, semicolon)
	command, passes := parseNumber(name), true
	switch command {
	case 0, 2:
		s.title, s.titled = append(s.title[:0], data...), true
	case 1, 133: // the icon's name, and a shell's prompt marks
	case 4, 10, 11, 12:
		passes = s.setColors(command, data)
	case 104, 110, 111, 112:
		s.palette.restore(command, data)
		passes = !bytes.ContainsRune(data, '?')
	case 8:
		s.setLink(data)
	case 9:
		// A notification or progress. Other numbers are ConEmu's commands.
		passes = len(data) > 0 && (data[0] < '0' || data[0] > '9') || bytes.HasPrefix(data, []byte("4;"))
	case 777:
		passes = bytes.HasPrefix(data, []byte("notify;"))
	case 52:
		passes = isClipboardWrite(data)
	default:
		passes = false
	}
	if passes {
		s.out = append(append(append(s.out, esc, ']'), body...), end...)
	}
}

// parseNumber reads a small decimal number, or returns -1.
func parseNumber(digits []byte) int {
	if len(digits) == 0 {
		return -1
	}
	n := 0
	for _, b := range digits {
		if b < '0' || b > '9' || n > 9999 {
			return -1
		}
		n = n*10 + int(b-'0')
	}
	return n
}

// isClipboardWrite reports whether the data of OSC 52 is selections and base64 text, which rules out every form of a read.
func isClipboardWrite(data []byte) bool {
	const base64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
	selections, text, ok := bytes.Cut(data, semicolon)
	return ok && len(bytes.TrimLeft(selections, "cpqs01234567")) == 0 && len(bytes.TrimLeft(text, base64)) == 0
}

// setLink implements OSC 8 (hyperlink), whose data is parameters and an address.
func (s *Screen) setLink(data []byte) {
	params, address, ok := bytes.Cut(data, semicolon)
	p := s.pen
	switch {
	case len(address) > 0:
		p.link = s.links.add(data)
	case ok && len(bytes.TrimSpace(params)) == 0:
		p.link = 0
	default:
		return
	}
	p.updateExtended()
	s.setPen(p)
}
