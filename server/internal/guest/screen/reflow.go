package screen

import (
	"math"
	"slices"
)

// resize leaves the text and the cursor where xterm.js would. It works on the
// encoded lines, a few at a time, so it needs little more memory than they do.
func (g *grid) resize(cols, rows int) {
	all := &g.history
	cursor := all.count + g.y
	for _, l := range g.lines {
		all.push(l)
	}

	// A shorter screen gives up rows below the cursor first. A taller one takes
	// rows back from history only if the cursor is on the last row.
	switch grown, below := rows-len(g.lines), len(g.lines)-1-g.y; {
	case grown < 0:
		all.cut(all.count - min(-grown, below))
	case below > 0:
		all.pad(all.count + grown)
	}
	all.pad(rows)
	g.y = cursor - (all.count - rows)
	g.saved.line = max(g.saved.line-max(all.count-rows-g.historyLimit, 0), 0)
	all.trim(rows+g.historyLimit, math.MaxInt)

	if cols != g.cols {
		g.reflow(cols, rows)
	}

	visible := all.cut(all.count - rows)
	g.lines = blankLines(rows, 0)
	for y, offset := 0, visible.start; y < rows; y, offset = y+1, visible.next(offset) {
		visible.decode(offset, g.lines[y])
	}
	all.trim(g.historyLimit, maxHistoryBytes)
	if all.count == 0 {
		*all = history{}
	} else if cap(all.buf) > 2*maxHistoryBytes {
		all.buf, all.start = slices.Clone(all.buf[all.start:]), 0
	}

	g.cols = cols
	g.x, g.saved.x = min(g.x, cols-1), min(g.saved.x, cols-1)
	g.top, g.bottom = 0, rows-1
	g.tabs.extend(cols)
}

// pad adds blank lines until there are n.
func (h *history) pad(n int) {
	for h.count < n {
		h.push(&line{})
	}
}

// paragraph is a line together with the wrapped lines that continue it.
type paragraph struct {
	start, rows int // before the resize
	newRows     int // if it is rewrapped
	// rewrap is false for a paragraph whose rows are only cut or padded.
	rewrap bool
}

func (p *paragraph) holds(index int) bool { return index >= p.start && index < p.start+p.rows }

// reflow changes the width of g.history, which holds the visible rows too. The
// alternate buffer is never rewrapped, nor is the paragraph with the cursor:
// the program redraws those.
func (g *grid) reflow(cols, rows int) {
	old := g.history
	paragraphs := g.measure(cols)
	kept := old.count
	if cols > g.cols {
		g.planWider(paragraphs, rows)
	} else {
		kept = g.planNarrower(paragraphs, rows)
	}

	g.history = history{}
	var p *paragraph
	var row, index int // row counts within p as rewrapped, and index within old
	emit := func(l *line) {
		// planNarrower may drop rows from the bottom. Those are original rows, never rows gained by rewrapping.
		if row < p.newRows || !p.rewrap {
			if row >= p.rows || p.start+row < kept {
				g.history.push(l)
				g.history.trim(rows+g.historyLimit, math.MaxInt)
			}
		}
		row++
	}
	w := wrapper{oldCols: g.cols, cols: cols, emit: emit}
	for l, next := range old.all() {
		if p == nil || !p.holds(index) {
			p, paragraphs, row = &paragraphs[0], paragraphs[1:], 0
		}
		index++
		if p.rewrap {
			w.add(l, next)
		} else {
			l.setWidth(g.cols, cols)
			emit(l)
		}
	}
	g.history.pad(rows)
}

// measure finds the paragraphs, and the rows that each would fill at the new width.
func (g *grid) measure(cols int) []paragraph {
	var paragraphs []paragraph
	var p paragraph
	row := 0
	w := wrapper{oldCols: g.cols, cols: cols, emit: func(l *line) {
		// Widening removes the empty rows at a paragraph's end.
		row++
		if row == 1 || cols < g.cols || l.textWidth() > 0 {
			p.newRows = row
		}
	}}
	for l, next := range g.history.all() {
		p.rows++
		last := next == nil || !next.wrapped
		alone := last && p.rows == 1 && (cols > g.cols || !l.wrapped && l.textWidth() <= cols)
		p.rewrap = g.historyLimit > 0 && !alone
		if p.rewrap {
			w.add(l, next)
		}
		if last {
			paragraphs = append(paragraphs, p)
			p, row = paragraph{start: p.start + p.rows}, 0
		}
	}
	return paragraphs
}

// planWider moves the cursor up by the number of rows that rewrapping saves, less the rows that history can supply.
func (g *grid) planWider(paragraphs []paragraph, rows int) {
	base, saved := g.history.count-rows, 0
	for i := range paragraphs {
		p := &paragraphs[i]
		p.rewrap = p.rewrap && !p.holds(base+g.y)
		if p.rewrap {
			saved += p.rows - p.newRows
		}
	}
	g.y = max(g.y-max(saved-base, 0), 0)
	g.saved.line = max(g.saved.line-saved, 0)
}

// planNarrower goes through the paragraphs from the bottom up. The rows that rewrapping adds first
// push the cursor down, dropping the bottom line, and then push lines into history. It returns
// how many of the original lines are left.
func (g *grid) planNarrower(paragraphs []paragraph, rows int) int {
	kept := g.history.count
	base := kept - rows
	for i := range slices.Backward(paragraphs) {
		p := &paragraphs[i]
		p.rewrap = p.rewrap && !p.holds(base+g.y)
		if !p.rewrap {
			continue
		}
		gained, pushed := max(p.newRows-p.rows, 0), 0
		if base == 0 {
			pushed = min(gained, rows-1-g.y)
		}
		g.y, kept = g.y+pushed, kept-pushed
		base = min(base+gained-pushed, g.historyLimit)
		g.saved.line = min(g.saved.line+gained, base+rows-1)
	}
	return kept
}

// wrapper turns the rows of paragraphs into rows of another width.
type wrapper struct {
	oldCols, cols int
	emit          func(*line)

	row    line
	gained int // rows emitted less rows added, in this paragraph
	open   bool
}

func (w *wrapper) add(l, next *line) {
	if !w.open {
		w.row.clear(0)
		w.row.wrapped, w.gained, w.open = l.wrapped, 0, true
	}
	w.gained--
	last, width := next == nil || !next.wrapped, w.oldCols
	if last {
		width = l.textWidth()
	} else if l.at(width-1).r == 0 && next.at(1).r == rightHalf {
		width-- // the gap that a wide character left by wrapping
	}
	for x := range width {
		if n := len(w.row.cells); n == w.cols || n == w.cols-1 && l.at(x+1).r == rightHalf {
			w.flush()
		}
		w.row.cells = append(w.row.cells, l.at(x))
	}
	if !last {
		return
	}
	if end := len(w.row.cells) + 1; w.cols < w.oldCols && w.gained == -1 && end < w.cols && end >= width {
		// The last row is reused, and keeps its background after the text.
		w.row.extend(end)
		for x := end; x < w.cols; x++ {
			w.row.cells = append(w.row.cells, blank(l.at(x).background()))
		}
	}
	w.flush()
	for w.gained < 0 {
		w.flush()
	}
	w.open = false
}

func (w *wrapper) flush() {
	w.emit(&w.row)
	w.gained++
	w.row.clear(0)
	w.row.wrapped = true
}
