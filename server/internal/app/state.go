package app

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/store"
)

// ErrRunning means that another server has the data folder.
var ErrRunning = errors.New("another Carrel server is using the data folder")

// lockState makes the private folder and keeps other servers out of it.
func lockState(cfg config.Config, timeout time.Duration) (unlock func(), err error) {
	dir := cfg.StateDir()
	// A server with a uid of its own gets the folder from the socket proxy,
	// which may have been started in the same breath.
	for deadline := time.Now().Add(timeout); ; time.Sleep(100 * time.Millisecond) {
		err := cmp.Or(os.MkdirAll(cfg.DataDir, 0o711), os.MkdirAll(dir, 0o700))
		if err == nil {
			break
		} else if !errors.Is(err, fs.ErrPermission) || time.Now().After(deadline) {
			return nil, fmt.Errorf(`cannot make %s (if the data folder is the socket proxy's, start "carrel socket-proxy"): %w`, dir, err)
		}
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
		err = store.Lock(folder)
	}
	if errors.Is(err, store.ErrLocked) {
		err = fmt.Errorf("%w %s", ErrRunning, cfg.DataDir)
	}
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return func() { _ = folder.Close() }, nil
}
