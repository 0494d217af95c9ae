package pack

import (
	"crypto/ed25519"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/base/atomicfile"
	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
)

//go:embed shipped
var shipped embed.FS

// Shipped names the packs that come with Carrel.
var Shipped = []string{"gh", "git", "kubectl"}

// Hasher returns the SHA-256 of each of some programs of the image, by its path.
type Hasher func(paths []string) (map[string]string, error)

// Trust adds a key to those that may sign packs.
func (s *Shelf) Trust(key ed25519.PublicKey) error {
	return s.write(s.keyFile(KeyID(key)), publicPEM(key))
}

// write leaves files that the server can read under any uid. None of them is secret.
func (s *Shelf) write(file string, content []byte) error {
	if err := s.makeDir(filepath.Dir(file)); err != nil {
		return err
	}
	return atomicfile.Write(file, content, atomicfile.Options{Mode: 0o644})
}

func (s *Shelf) makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err := s.makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o755)) //nolint:gosec // As in write.
}

// Install copies a pack from a folder or, if from is the name of one, from those that are shipped.
// It pins the programs that the image has now. Settings that are not given stay as they were.
func (s *Shelf) Install(from string, settings map[string]string, hash Hasher) (*Pack, error) {
	if !slices.Contains(Shipped, from) {
		files, err := ReadFiles(from)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%q is neither a folder nor one of %s", from, strings.Join(Shipped, ", "))
		} else if err != nil {
			return nil, err
		} else if _, err := s.verify(files, s.trusted()); err != nil {
			return nil, fmt.Errorf("%s is refused: %w", from, err)
		}
		return s.install(from, files, settings, hash, nil)
	}
	// What is inside carrel is as trusted as carrel is. The key signs this copy and is then forgotten.
	manifest, err := shipped.ReadFile("shipped/" + from + ".yaml")
	if err != nil {
		return nil, err
	}
	key, _, public, err := NewKey()
	if err != nil {
		return nil, err
	}
	files := Files{ManifestFile: manifest}
	files.Sign(key)
	return s.install(from, files, settings, hash, public)
}

// Pin installs a pack again as it is, for a new image or with new settings.
func (s *Shelf) Pin(name string, settings map[string]string, hash Hasher) (*Pack, error) {
	if !s.has(name) {
		return nil, noPack(name)
	}
	return s.Install(s.packDir(name), settings, hash)
}

func (s *Shelf) install(from string, files Files, settings map[string]string, hash Hasher, ownKey []byte) (*Pack, error) {
	m, err := files.Manifest(from)
	if err != nil {
		return nil, err
	}
	record, err := s.nextRecord(m, settings, hash)
	if err != nil {
		return nil, fmt.Errorf("the pack %s is not installed: %w", m.Name, err)
	}
	staged := s.packDir("." + m.Name)
	err = os.RemoveAll(staged)
	for name, content := range files {
		if err == nil {
			err = s.write(filepath.Join(staged, name), content)
		}
	}
	if err == nil && ownKey != nil {
		err = s.write(s.keyFile("shipped-"+m.Name), ownKey)
	}
	// Between these steps the pack is absent, so no call sees half of the old and half of the new.
	if err == nil {
		err = os.RemoveAll(s.packDir(m.Name))
	}
	if err == nil {
		err = s.write(s.recordFile(m.Name), record)
	}
	if err == nil {
		err = os.Rename(staged, s.packDir(m.Name))
	}
	if err != nil {
		return nil, err
	}
	return s.Load(m.Name)
}

func (s *Shelf) nextRecord(m *Manifest, settings map[string]string, hash Hasher) ([]byte, error) {
	record := Record{Version: recordVersion, Settings: map[string]string{}}
	if text, err := yamlfile.Read(s.recordFile(m.Name), maxBytes); err == nil {
		old, err := parseRecord(s.recordFile(m.Name), text)
		if err != nil {
			return nil, err
		}
		maps.Copy(record.Settings, old.Settings)
	} else if names, _ := s.Names(); len(names) >= maxPacks {
		return nil, fmt.Errorf("there are %d packs, which is the limit", maxPacks)
	}
	for name, value := range settings {
		if _, known := m.Settings[name]; !known {
			return nil, fmt.Errorf("it has no setting %.64q, only %q", name, sortedKeys(m.Settings))
		}
		record.Settings[name] = strings.TrimSpace(value)
	}
	p, err := configure(m, record.Settings)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, program := range m.Programs {
		paths = append(paths, program.Path)
	}
	if record.Pins, err = hash(paths); err != nil {
		return nil, err
	} else if err := p.pin(record.Pins); err != nil {
		return nil, err
	}
	return json.MarshalIndent(record, "", "  ")
}

// Remove uninstalls a pack.
func (s *Shelf) Remove(name string) error {
	if !s.has(name) {
		return noPack(name)
	}
	return errors.Join(os.RemoveAll(s.packDir(name)), os.RemoveAll(s.recordFile(name)), os.RemoveAll(s.keyFile("shipped-"+name)))
}

// StartPolicy writes a policy that asks the user for every call, unless there is one. It reports whether it did.
func (s *Shelf) StartPolicy() (bool, error) {
	if _, err := os.Lstat(s.PolicyFile()); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	content, err := shipped.ReadFile("shipped/policy.yaml")
	if err != nil {
		return false, err
	}
	return true, s.write(s.PolicyFile(), content)
}

func noPack(name string) error {
	return fmt.Errorf(`there is no pack %.64q: see "carrel pack ls"`, name)
}
