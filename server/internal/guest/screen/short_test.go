//go:build !full

package screen

import "github.com/carrel-dev/carrel/server/internal/testenv/seeded"

// Each random script runs in xterm.js up to five times. With the build tag "full", the tests try rapid's default of 100.
func init() { seeded.Checks(30) }
