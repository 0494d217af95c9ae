// Package bench holds the Go benchmarks of the built binary. The command in
// compare measures it beside its peers.
package bench
