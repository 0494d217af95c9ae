// Package ids makes the identifiers that appear in host names, labels and paths.
package ids

import (
	"crypto/rand"
	"strings"
)

// New returns 16 random characters of a-z and 2-7, which is 80 bits.
func New() string { return strings.ToLower(rand.Text()[:16]) }
