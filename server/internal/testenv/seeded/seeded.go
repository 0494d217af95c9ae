// Package seeded, imported for its effect by a test, makes property tests try
// the same cases on every run. The flag -rapid.seed still picks others.
package seeded

import (
	"errors"
	"flag"
	"strconv"

	_ "pgregory.net/rapid" // Defines the flags.
)

func init() {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
}

// Checks sets how many cases each property test tries. Call it from init.
func Checks(n int) {
	if err := flag.Set("rapid.checks", strconv.Itoa(n)); err != nil {
		panic(err)
	}
}
