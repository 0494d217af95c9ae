package main

import (
	"testing"
	"time"
)

func TestDebVersion(t *testing.T) {
	for version, want := range map[string]string{
		"v1.2.3":                      "1.2.3",
		"1.2.3":                       "1.2.3",
		"v1.2.3-dirty":                "1.2.3+dirty",
		"v1.2.3-4-gabc1234":           "1.2.3+4.gabc1234",
		"v1.2.3-rc.1":                 "1.2.3~rc.1",
		"v1.2.3-rc1-4-gabc1234-dirty": "1.2.3~rc1+4.gabc1234.dirty",
		"abc1234-dirty":               "0.0.0~git20300102030405.abc1234.dirty",
	} {
		if got := debVersion(version, time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)); got != want {
			t.Errorf("%s became %s, want %s", version, got, want)
		}
	}
}
