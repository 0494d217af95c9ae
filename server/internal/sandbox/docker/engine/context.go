package engine

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const maxDockerFile = 4 << 20

// currentContext reads the docker command's own files for the context in use.
// The host is empty for the default context.
func currentContext(getenv func(string) string) (name, host string, err error) {
	dir := getenv("DOCKER_CONFIG")
	if dir == "" {
		if !filepath.IsAbs(getenv("HOME")) {
			return "", "", nil
		}
		dir = filepath.Join(getenv("HOME"), ".docker")
	}
	name = getenv("DOCKER_CONTEXT")
	if name == "" {
		var settings struct{ CurrentContext string }
		if err := readJSON(filepath.Join(dir, "config.json"), &settings); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", "", fmt.Errorf("read Docker's settings: %w", err)
		}
		name = settings.CurrentContext
	}
	if name == "" || name == "default" {
		return name, "", nil
	}
	var meta struct {
		Endpoints struct{ Docker struct{ Host string } }
	}
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	if err := readJSON(filepath.Join(dir, "contexts", "meta", id, "meta.json"), &meta); err != nil {
		return name, "", fmt.Errorf(`read the Docker context %q (see "docker context ls"): %w`, name, err)
	}
	return name, meta.Endpoints.Docker.Host, nil
}

func readJSON(path string, into any) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := json.NewDecoder(io.LimitReader(file, maxDockerFile)).Decode(into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
