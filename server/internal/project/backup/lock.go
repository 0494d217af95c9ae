package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
)

// lockFile is in the state folder. A restore holds it locked throughout, and it is not
// empty while the data folder is half replaced.
const lockFile = "restore.lock"

// AwaitRestore returns once no restore is under way. It fails after one that was cut short.
func AwaitRestore(ctx context.Context, stateDir string) error {
	return retry(ctx, func() error {
		file, err := os.Open(filepath.Join(stateDir, lockFile))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return nil // A caller that cannot open the folder gets that error from its next step.
		} else if err != nil {
			return err
		}
		defer file.Close()
		if err := store.Lock(file); err != nil {
			return err
		}
		if info, err := file.Stat(); err != nil || info.Size() == 0 {
			return err
		}
		return fmt.Errorf(`a restore of %s was cut short: run "carrel restore" again`, filepath.Dir(stateDir))
	})
}

// retry repeats try for as long as it finds a lock taken.
func retry(ctx context.Context, try func() error) error {
	for {
		if err := try(); !errors.Is(err, store.ErrLocked) {
			return err
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// lockTimeout is how long a server has to stop its sandboxes and release the state folder.
const lockTimeout = 2 * time.Minute

// withExclusiveLock runs prepare and then replace while no server holds the state folder. It calls askServer until
// a running server releases the folder. If replace fails, no server starts until a restore has finished.
func withExclusiveLock(ctx context.Context, state *os.Root, askServer func(context.Context), prepare, replace func() error) error {
	lock, err := state.OpenFile(lockFile, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer lock.Close()
	folder, err := state.Open(".")
	if err != nil {
		return err
	}
	defer folder.Close()
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if err = lock.Chmod(0o644); err == nil {
		err = retry(ctx, func() error { return store.Lock(lock) })
	}
	if err == nil {
		err = retry(ctx, func() error {
			err := store.Lock(folder)
			if err != nil {
				askServer(ctx)
			}
			return err
		})
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the server did not release the data folder: stop it, and try again")
	}
	if err != nil {
		return err
	}
	if err := prepare(); err != nil {
		return err
	}
	_, err = lock.WriteString("replacing\n")
	if err := errors.Join(err, lock.Sync()); err != nil {
		return err
	}
	if err := replace(); err != nil {
		return fmt.Errorf(`the data folder is half replaced, and no server starts until "carrel restore" has finished: %w`, err)
	}
	return errors.Join(lock.Truncate(0), lock.Sync())
}
