//go:build !full

package securitytests

// longForm says that a test with two forms runs its long one.
const longForm = false
