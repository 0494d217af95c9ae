package main

import (
	"fmt"
	"testing"
)

func TestSidesTakeTurnsAtGoingFirstAfterAWarmUp(t *testing.T) {
	turn := 0
	side := func() int { turn++; return turn }
	if got := fmt.Sprint(interleave(3, side, side)); got != "[[4 5 8] [3 6 7]]" {
		t.Errorf("got %s", got)
	}
}
