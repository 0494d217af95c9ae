package app

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/carrel-dev/carrel/server/internal/auth"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/store"
)

// ErrRunning means that another server has the data folder.
var ErrRunning = errors.New("another Carrel server is using the data folder")

// DatabaseFile is where the server keeps its records.
func DatabaseFile(cfg config.Config) string { return filepath.Join(cfg.StateDir(), "carrel.db") }

// lockState makes the private folder and keeps other servers out of it. The
// kernel lets go of the lock when this process ends, however it ends.
func lockState(cfg config.Config) (unlock func(), err error) {
	dir := cfg.StateDir()
	if err := errors.Join(os.MkdirAll(cfg.DataDir, 0o711), os.MkdirAll(dir, 0o700)); err != nil {
		return nil, fmt.Errorf("cannot make %s (if the socket proxy owns the data folder, start it first): %w", dir, err)
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	info, err := folder.Stat()
	if err == nil && info.Mode().Perm()&0o077 != 0 {
		err = fmt.Errorf(`%s holds keys, and other users can reach it: run "chmod 700" on it`, dir)
	}
	if err == nil {
		err = syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	}
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = fmt.Errorf("%w %s", ErrRunning, cfg.DataDir)
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return func() { _ = folder.Close() }, nil
}

var errNoSecret = fmt.Errorf(`no JWT secret: set JWT_SECRET, or jwt_secret_file in the config, to at least %d bytes, such as the output of "openssl rand -hex 32"`, auth.MinSecret)

// givenSecret returns the operator's signing secret, or errNoSecret.
func givenSecret(cfg config.Config, getenv func(string) string) ([]byte, error) {
	secret, err := cfg.JWTSecret(getenv)
	if err != nil {
		return nil, err
	} else if secret == nil {
		return nil, errNoSecret
	}
	return secret, auth.CheckSecret(secret)
}

// ownSecret returns the secret that "carrel up" keeps, making it the first time.
func ownSecret(cfg config.Config) ([]byte, error) {
	cfg.JWTSecretFile = filepath.Join(cfg.StateDir(), "jwt-secret")
	secret, err := cfg.JWTSecret(func(string) string { return "" })
	if errors.Is(err, fs.ErrNotExist) {
		secret = []byte(rand.Text() + rand.Text())
		err = store.WriteFile(cfg.JWTSecretFile, secret)
	}
	return secret, err
}
