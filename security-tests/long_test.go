//go:build full

package securitytests

const longForm = true
