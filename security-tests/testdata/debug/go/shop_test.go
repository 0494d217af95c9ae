package main

import "testing"

func TestTotal(t *testing.T) {
	if total([]int{3, 4}) != 6 {
		t.Fail()
	}
}

func TestTotalOfOne(t *testing.T) { total([]int{99}) }
