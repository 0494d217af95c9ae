package report

import "slices"

// Quantile interpolates between the two nearest samples, of which there must be one at least.
func Quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	rank := q * float64(len(sorted)-1)
	below := int(rank)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (sorted[above]-sorted[below])*(rank-float64(below))
}

// Median is the quantile in the middle.
func Median(samples []float64) float64 { return Quantile(samples, 0.5) }

// Series is what one side scored, with a sample for each round.
type Series struct {
	Name    string    `json:"name"`
	Median  float64   `json:"median"`
	Q1      float64   `json:"q1"`
	Q3      float64   `json:"q3"`
	Samples []float64 `json:"samples"`
}

// NewSeries summarizes samples.
func NewSeries(name string, samples ...float64) Series {
	return Series{name, Median(samples), Quantile(samples, 0.25), Quantile(samples, 0.75), samples}
}
