package screen

// charset is the final byte that designates a character set, or 0 for ASCII.
type charset byte

// charsets are the four designated sets and the one in use.
type charsets struct {
	slots [4]charset
	level int
	// active is slots[level], except after DECRC, which restores only this.
	active charset
}

// replacements maps, for each character set, ASCII characters to the characters that they print as.
var replacements = func() (tables [del]*[del]rune) {
	for _, set := range []struct{ finals, from, to string }{
		{"0", "`abcdefghijklmnopqrstuvwxyz{|}~", "◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·"},
		{"A", "#", "£"},
		{"4", `#@[\]{|}~`, "£¾i½|¨f¼´"},
		{"C5", "[\\]^`{|}~", "ÄÖÅÜéäöåü"},
		{"R", `#@[\]{|}~`, "£à°ç§éùè¨"},
		{"Q", "@[\\]^`{|}~", "àâçêîôéùèû"},
		{"K", `@[\]{|}~`, "§ÄÖÜäöüß"},
		{"Y", "#@[\\]`{|}~", "£§°çéùàòèì"},
		{"E6", "@[\\]^`{|}~", "ÄÆØÅÜäæøåü"},
		{"Z", `#@[\]{|}`, "£§¡Ñ¿°ñç"},
		{"H7", "@[\\]^`{|}~", "ÉÄÖÅÜéäöåü"},
		{"=", "#@[\\]^_`{|}~", "ùàéçêîèôäöüû"},
	} {
		table := new([del]rune)
		for i, r := range []rune(set.to) {
			table[set.from[i]] = r
		}
		for _, final := range set.finals {
			tables[final] = table
		}
	}
	return tables
}()

func (c charset) translate(r rune) rune {
	if c == 0 || r >= del || replacements[c][r] == 0 {
		return r
	}
	return replacements[c][r]
}

// source returns a character that prints as r in this set, if there is one.
func (c charset) source(r rune) rune {
	if c.translate(r) != r {
		for from, to := range replacements[c] {
			if to == r {
				return rune(from & del)
			}
		}
	}
	return r
}

// designate puts the set that final names in a slot, and reports whether the set is known.
func (c *charsets) designate(slot int, final byte) bool {
	set := charset(final)
	if final == 'B' {
		set = 0
	} else if replacements[final] == nil {
		return false
	}
	c.slots[slot] = set
	if slot == c.level {
		c.active = set
	}
	return true
}

func (c *charsets) shift(level int) { c.level, c.active = level, c.slots[level] }
