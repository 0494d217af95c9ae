package screen

// color is a kind and a 24-bit value. Zero is the default colour. In an attr,
// the six bits above hold flags.
type color = uint32

const (
	colorBasic   color = 1 << 24 // one of 16
	colorIndexed color = 2 << 24 // one of 256
	colorRGB     color = 3 << 24
	colorKind    color = 3 << 24
	colorBits    color = 1<<26 - 1

	// colorUnset is what SGR 59 sets, which xterm.js distinguishes from the default.
	colorUnset = colorBasic
)

// Flags of attr.fg.
const (
	bold color = 1 << (26 + iota)
	dim
	italic
	blink
	inverse
	invisible
)

// Flags of attr.bg.
const (
	struck color = 1 << (26 + iota)
	overlined
	protected
)

// styleShift is the position in attr.underline of the style, which is 0 for none and at most 5.
const styleShift = 26

// attr is how a cell looks.
type attr struct {
	fg, bg, underline color
	link              uint32 // in Screen.links
}

func (a attr) background() color { return a.bg & colorBits }

// pen is the current attr. DECRC restores the two flags but not the underline
// and the link that they describe, so the flags can disagree with those fields.
type pen struct {
	attr
	underlined bool
	extended   bool // underline and link apply
}

func (p *pen) cellAttr() attr {
	a := p.attr
	if !p.extended {
		a.underline, a.link = 0, 0
	}
	if a.link != 0 && !p.underlined {
		a.underline &= colorBits
	}
	if p.underlined && a.underline>>styleShift == 0 {
		a.underline |= 1 << styleShift
	}
	return a
}

// restore takes from saved the parts that DECSC and DECRC carry.
func (p *pen) restore(saved pen) {
	p.fg, p.bg, p.underlined, p.extended = saved.fg, saved.bg, saved.underlined, saved.extended
}

func (p *pen) updateExtended() { p.extended = p.underline>>styleShift != 0 || p.link != 0 }

func (p *pen) setUnderline(style int) {
	if style < 0 || style > 5 {
		style = 1
	}
	p.underline = p.underline&colorBits | low8(style)<<styleShift
	p.underlined = style != 0
	p.updateExtended()
}

func (s *Screen) setPen(p pen) { s.pen, s.attr = p, p.cellAttr() }

// sgrFlags lists the flags of fg and bg that the SGR parameter on sets, and
// that the parameter off clears.
var sgrFlags = [...]struct {
	on, off int
	fg, bg  color
}{
	{1, 22, bold, 0},
	{2, 22, dim, 0},
	{3, 23, italic, 0},
	{5, 25, blink, 0},
	{7, 27, inverse, 0},
	{8, 28, invisible, 0},
	{9, 29, 0, struck},
	{53, 55, 0, overlined},
}

func (s *Screen) selectGraphics(params *params) {
	p := &s.pen
	for i := 0; i < params.count; i++ {
		switch n := params.values[i]; {
		case n == 0:
			*p = pen{attr: attr{link: p.link}, extended: p.link != 0}
		case n == 38:
			i = readColor(params, i, &p.fg)
		case n == 48:
			i = readColor(params, i, &p.bg)
		case n == 58:
			i = readColor(params, i, &p.underline)
		case n >= 30 && n <= 39, n >= 90 && n <= 97:
			setColor(&p.fg, basicColor(n))
		case n >= 40 && n <= 49, n >= 100 && n <= 107:
			setColor(&p.bg, basicColor(n))
		case n == 59:
			setColor(&p.underline, colorUnset)
			p.updateExtended()
		case n == 4 && len(params.subsOf(i)) > 0:
			p.setUnderline(params.subsOf(i)[0])
		case n == 4:
			p.setUnderline(1)
		case n == 21:
			p.setUnderline(2)
		case n == 24:
			p.setUnderline(0)
		default:
			p.setFlags(n)
		}
	}
	s.attr = p.cellAttr()
}

func (p *pen) setFlags(n int) {
	for i := range sgrFlags {
		switch f := &sgrFlags[i]; n {
		case f.on:
			p.fg, p.bg = p.fg|f.fg, p.bg|f.bg
		case f.off:
			p.fg, p.bg = p.fg&^f.fg, p.bg&^f.bg
		}
	}
}

func setColor(field *color, c color) { *field = *field&^colorBits | c }

func low8(n int) uint32 { return uint32(n & 0xff) }

func basicColor(n int) color {
	switch {
	case n%10 == 9:
		return 0
	case n >= 90:
		return colorBasic | low8(n%10+8)
	}
	return colorBasic | low8(n%10)
}

// readColor applies the colour that parameter i introduces, written with
// semicolons, colons or first one and then the other. It returns the index of
// the last parameter used.
func readColor(params *params, i int, field *color) int {
	const direct, indexed = 2, 5
	var v [5]int // the mode, the colour space, and up to three values
	n := 0
	take := func(value int, afterSemicolon bool) {
		// Only a direct colour written with colons has a colour space.
		if n == 1 && (afterSemicolon || v[0] == indexed) {
			n++
		}
		if n < len(v) {
			v[n] = max(value, 0)
		}
		n++
	}
	for i+1 < params.count && len(params.subsOf(i)) == 0 {
		i++
		take(params.values[i], true)
		// xterm.js skips five parameters for an unknown mode, and six for mode 0.
		if v[0] == indexed && n == 3 || v[0] == direct && n == 5 || v[0] != 0 && n == 6 || n == 7 {
			break
		}
	}
	for _, value := range params.subsOf(i) {
		take(value, false)
	}
	switch v[0] {
	case indexed:
		setColor(field, colorIndexed|low8(v[2]))
	case direct:
		setColor(field, colorRGB|low8(v[2])<<16|low8(v[3])<<8|low8(v[4]))
	}
	return i
}
