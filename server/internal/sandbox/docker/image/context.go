package image

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
	"maps"
	"slices"
)

// recipeHash changes with the name or content of any file of the recipe, and
// with nothing of the host.
func recipeHash(recipe fs.FS) (string, error) {
	hash := sha256.New()
	if err := writeContext(hash, recipe, nil); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// writeContext writes the recipe and the extra files as a tar archive, the
// same bytes every time.
func writeContext(w io.Writer, recipe fs.FS, extra map[string][]byte) error {
	archive := tar.NewWriter(w)
	add := func(name string, content []byte) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err := archive.Write(content)
		return err
	}
	err := fs.WalkDir(recipe, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755})
		}
		content, err := fs.ReadFile(recipe, name)
		if err != nil {
			return err
		}
		return add(name, content)
	})
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		if err := add(name, extra[name]); err != nil {
			return err
		}
	}
	return archive.Close()
}
