package main

import (
	"time"

	"github.com/carrel-dev/carrel/bench/report"
)

// quickOrFull picks a size for the quick form of a run, or for the full one.
func quickOrFull[V any](short, full V) V {
	if *quick {
		return short
	}
	return full
}

// interleave measures each side once a round, and returns each side's samples. The side that
// goes first changes every round, and a first round only warms them up.
func interleave[S any](rounds int, sides ...func() S) [][]S {
	samples := make([][]S, len(sides))
	for round := range 1 + quickOrFull(min(rounds, 3), rounds) {
		for turn := range sides {
			side := (round + turn) % len(sides)
			if sample := sides[side](); round > 0 {
				samples[side] = append(samples[side], sample)
			}
		}
	}
	return samples
}

// series summarizes one figure of each sample.
func series[S any](name string, samples []S, figure func(S) float64) report.Series {
	var figures []float64
	for _, sample := range samples {
		figures = append(figures, figure(sample))
	}
	return report.NewSeries(name, figures...)
}

func millisSince(began time.Time) float64 { return time.Since(began).Seconds() * 1000 }

func megabytesASecond(size int, took time.Duration) float64 {
	return float64(size) / 1e6 / took.Seconds()
}
