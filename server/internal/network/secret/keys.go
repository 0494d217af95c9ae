package secret

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
)

const (
	keysFile    = "keys.json"
	keysVersion = 1
)

// keys are stored outside the database, so that a copy of the database alone reveals no secret.
type keys struct {
	Version int `json:"version"`
	// Sealing is an AES-256 key.
	Sealing []byte `json:"sealing"`
	// CAKey is PKCS #8, and CACertificate DER.
	CAKey         []byte `json:"caKey"`
	CACertificate []byte `json:"caCertificate"`
}

// loadKeys reads the keys, or creates them if the file is missing. If needed is true, stored secrets depend on the
// keys, and a missing file is an error.
func loadKeys(dir string, needed bool, now time.Time) (k keys, err error) {
	path := filepath.Join(dir, keysFile)
	k, err = store.ReadVersioned(path, keysVersion, func(k keys) bool { return len(k.Sealing) == 32 })
	if !errors.Is(err, fs.ErrNotExist) {
		return k, err
	}
	if needed {
		return k, fmt.Errorf("%s is missing, and the stored secrets cannot be read without it: restore it from a backup", path)
	}
	k = keys{Version: keysVersion, Sealing: make([]byte, 32)}
	rand.Read(k.Sealing)
	if k.CAKey, k.CACertificate, err = newAuthority(now); err != nil {
		return k, err
	}
	data, err := json.Marshal(k)
	if err != nil {
		return k, err
	}
	return k, store.WriteFile(path, data)
}

func (k keys) aead() (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.Sealing)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// associatedData returns the data that is authenticated with a secret's value, so that the value cannot be moved
// to another user, name or bindings.
func associatedData(s store.Secret) []byte {
	return []byte(s.User + "\x00" + s.Name + "\x00" + s.Bindings)
}
