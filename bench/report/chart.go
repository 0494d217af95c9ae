package report

import (
	"fmt"
	"html"
	"strings"
)

const (
	chartWidth, margin    = 760, 16
	barStart, longestBar  = 200, 440
	lineHeight, groupStep = 19, 72
)

// The chart has a background of its own, because a page's theme need not be the system's.
const chartStyle = `<style>
svg { --paper: #fff; --ink: #1f2328; --quiet: #59636e; --carrel: #0969da; --peer: #9aa4af; --met: #1a7f37; --missed: #cf222e }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --quiet: #9198a1; --carrel: #4493f8; --peer: #59636e; --met: #3fb950; --missed: #f85149 }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink) }
.work { font-weight: 600 } .quiet { fill: var(--quiet); font-weight: 400 } .paper { fill: var(--paper) }
.carrel { fill: var(--carrel) } .peer { fill: var(--peer) } .met { fill: var(--met) } .missed { fill: var(--missed) }
</style>`

// Chart is an SVG with a pair of bars, on a scale of their own, for each result that has a peer and a target.
func (r Run) Chart() string {
	var body strings.Builder
	top := margin
	for _, result := range r.Results {
		if result.Peer != nil && result.Met != nil {
			result.draw(&body, top)
			top += groupStep
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Carrel beside its peers</title>
%s
<rect class="paper" width="100%%" height="100%%" rx="6"/>
%s</svg>
`, chartWidth, top, chartStyle, &body)
}

func (r Result) draw(out *strings.Builder, top int) {
	better := "less"
	if r.Target.AtLeast != 0 {
		better = "more"
	}
	baseline := top + 12
	fmt.Fprintf(out, `<text class="work" x="%d" y="%d">%s <tspan class="quiet">(%s is better)</tspan></text>`+"\n",
		margin, baseline, html.EscapeString(r.Work), better)
	fmt.Fprintf(out, `<text class="%s" x="%d" y="%d" text-anchor="end">%s×, target %s: %[1]s</text>`+"\n",
		r.verdict(), chartWidth-margin, baseline, number(r.Ratio), r.target())
	bar := func(class string, s Series) {
		baseline += lineHeight
		length := max(1, int(longestBar*s.Median/max(r.Carrel.Median, r.Peer.Median)))
		fmt.Fprintf(out, `<text class="quiet" x="%d" y="%d" text-anchor="end">%s</text>`, barStart-8, baseline, html.EscapeString(s.Name))
		fmt.Fprintf(out, `<rect class="%s" x="%d" y="%d" width="%d" height="14" rx="2"/>`, class, barStart, baseline-11, length)
		fmt.Fprintf(out, `<text x="%d" y="%d">%s %s</text>`+"\n", barStart+length+6, baseline, number(s.Median), html.EscapeString(r.Unit))
	}
	bar("carrel", r.Carrel)
	bar("peer", *r.Peer)
}
