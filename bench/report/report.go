// Package report checks the figures of a benchmark run against their targets, and writes them as a table and a chart.
package report

// Run is all that one run measured, and the form of its JSON.
type Run struct {
	Date     string   `json:"date"`
	Machine  string   `json:"machine"`
	Versions []string `json:"versions"`
	Quick    bool     `json:"quick"`
	Results  []Result `json:"results"`
	// Failures has a line for each row that could not be measured.
	Failures []string `json:"failures,omitempty"`
}

// Result is one line of the table.
type Result struct {
	// Row names the measurement that gave it.
	Row    string  `json:"row"`
	Work   string  `json:"work"`
	Unit   string  `json:"unit"`
	Carrel Series  `json:"carrel"`
	Peer   *Series `json:"peer,omitempty"`
	// Ratio is Carrel's median over the peer's.
	Ratio  float64 `json:"ratio,omitempty"`
	Target Target  `json:"target,omitzero"`
	// Met is nil where there is no target.
	Met *bool `json:"met,omitempty"`
}

// Target bounds a result's ratio or, where it has no peer, its median. The zero value is no target.
type Target struct {
	AtMost  float64 `json:"atMost,omitempty"`
	AtLeast float64 `json:"atLeast,omitempty"`
}

func (t Target) metBy(value float64) *bool {
	if t == (Target{}) {
		return nil
	}
	return new(value >= t.AtLeast && (t.AtMost == 0 || value <= t.AtMost))
}

// Compared returns a result whose target applies to Carrel's ratio to a peer.
func Compared(work, unit string, carrel, peer Series, target Target) Result {
	ratio := carrel.Median / peer.Median
	return Result{Work: work, Unit: unit, Carrel: carrel, Peer: &peer, Ratio: ratio, Target: target, Met: target.metBy(ratio)}
}

// Absolute returns a result whose target applies to Carrel's own figure.
func Absolute(work, unit string, carrel Series, target Target) Result {
	return Result{Work: work, Unit: unit, Carrel: carrel, Target: target, Met: target.metBy(carrel.Median)}
}
