// Package assets holds the build outputs that carrel embeds: the web bundle
// and the guest binary.
package assets

import (
	"embed"
	"errors"
	"io/fs"
)

//go:embed all:dist
var dist embed.FS

// ErrNotBuilt is returned by a binary that came from a plain "go build".
var ErrNotBuilt = errors.New(`this carrel was built without its web pages and guest: build it with "make build"`)

// Guest returns the static binary that runs as PID 1 in every sandbox.
func Guest() ([]byte, error) {
	guest, err := dist.ReadFile("dist/carrel-guest")
	if err != nil {
		return nil, ErrNotBuilt
	}
	return guest, nil
}

// Web returns the IDE's files, with index.html at the root.
func Web() (fs.FS, error) {
	if _, err := fs.Stat(dist, "dist/web/index.html"); err != nil {
		return nil, ErrNotBuilt
	}
	return fs.Sub(dist, "dist/web")
}
