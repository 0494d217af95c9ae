package screen

import "slices"

// rightHalf is the content of the cell after a wide character. Every wide
// character is followed by such a cell, and the cell never appears alone.
const rightHalf = -1

// cell is one column of a line. A blank cell has r 0 and only a background.
type cell struct {
	r     rune
	marks uint32 // the id of the cell's combining marks in Screen.marks
	attr
}

func blank(bg color) cell { return cell{attr: attr{bg: bg}} }

// line is one row. Columns past len(cells) are blank with the background fill,
// so clearing and scrolling cost nothing for columns that were never written.
type line struct {
	cells []cell
	fill  color
	// wrapped is set if the line continues the line above.
	wrapped bool
}

func (l *line) at(x int) cell {
	if x < len(l.cells) {
		return l.cells[x]
	}
	return blank(l.fill)
}

func (l *line) clear(bg color) { l.cells, l.fill, l.wrapped = l.cells[:0], bg, false }

// extend appends blank cells until the line has at least n.
func (l *line) extend(n int) {
	for len(l.cells) < n {
		l.cells = append(l.cells, blank(l.fill))
	}
}

// split blanks the wide character, if any, that an edit starting or ending at x
// would cut in two.
func (l *line) split(x int, bg color) {
	if x < len(l.cells) && l.cells[x].r == rightHalf {
		l.cells[x-1], l.cells[x] = blank(bg), blank(bg)
	}
}

// claim returns n cells from x on, all of which the caller must overwrite.
func (l *line) claim(x, n int, bg color) []cell {
	if x != len(l.cells) {
		l.extend(x)
		l.split(x, bg)
		l.split(x+n, bg)
	}
	if more := x + n - len(l.cells); more > 0 {
		l.cells = slices.Grow(l.cells, more)[:x+n]
	}
	return l.cells[x : x+n]
}

// erase blanks the columns from start up to end.
func (l *line) erase(start, end, cols int, bg color) {
	switch {
	case start >= cols || start >= len(l.cells) && bg == l.fill:
	case end >= cols:
		l.split(start, bg)
		l.extend(start)
		l.cells, l.fill = l.cells[:start], bg
	default:
		cells := l.claim(start, end-start, bg)
		for i := range cells {
			cells[i] = blank(bg)
		}
	}
}

// eraseUnprotected is like erase, but skips the cells that DECSCA protects.
func (l *line) eraseUnprotected(start, end, cols int, bg color) {
	end = min(end, cols)
	for x := start; x < min(end, len(l.cells)); x++ {
		if l.cells[x].bg&protected != 0 {
			if start < x {
				l.erase(start, x, cols, bg)
			}
			start = x + 1
		}
	}
	if start < end {
		l.erase(start, end, cols, bg)
	}
}

// insert pushes the cells from x on n columns to the right.
func (l *line) insert(x, n, cols int, bg color) {
	if n < cols-x {
		if c := l.at(x); c.r == rightHalf {
			l.cells[x-1], l.cells[x] = blank(bg), blank(c.background())
		}
		l.split(cols-n, bg)
		l.extend(x)
		kept := min(len(l.cells), cols-n)
		l.extend(kept + n)
		copy(l.cells[x+n:], l.cells[x:kept])
		for i := range n {
			l.cells[x+i] = blank(bg)
		}
		return
	}
	l.erase(x, cols, cols, bg)
}

// remove deletes n cells at x and pulls the rest to the left.
func (l *line) remove(x, n, cols int, bg color) {
	if n < cols-x {
		l.split(x, bg)
		l.split(x+n, bg)
		l.extend(x + n)
		l.cells = slices.Delete(l.cells, x, x+n)
		x = cols - n
	}
	l.erase(x, cols, cols, bg)
}

// setWidth cuts or pads a line of oldCols columns to cols.
func (l *line) setWidth(oldCols, cols int) {
	switch {
	case cols < len(l.cells):
		l.split(cols, l.cells[cols].background())
		l.cells = l.cells[:cols]
	case cols > oldCols:
		l.erase(oldCols, cols, cols, 0)
	}
}

// textWidth is the number of columns up to the end of the last character.
func (l *line) textWidth() int {
	for x := len(l.cells); x > 0; x-- {
		if r := l.cells[x-1].r; r > 0 && runeWidth(r) == 0 {
			return x - 1
		} else if r != 0 {
			return x
		}
	}
	return 0
}
