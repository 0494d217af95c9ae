package checkpoint

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// SQLite needs some free space even to read a database or to delete from it. A ballast file beside Folder reserves that
// space. When the disk is full, the ballast is deleted for as long as the space is needed.
const (
	ballastName = Folder + ".spare"
	ballastSize = 4 << 20
	// On a full disk, one transaction deletes at most fullDiskRows rows or moves at most fullDiskPages pages.
	fullDiskRows  = 32
	fullDiskPages = 128
	// nearlyFull is an amount of free space with which SQLite cannot open a database.
	nearlyFull = 128 << 10
)

func (s *Service) ballastPath() string { return filepath.Join(s.StateDir, ballastName) }

func (s *Service) ensureBallast() {
	s.ballastMu.Lock()
	defer s.ballastMu.Unlock()
	s.fillBallast()
}

// fillBallast grows the ballast as far as the disk allows. It writes random bytes, because zeros take no space on a file
// system that compresses. The caller must hold s.ballastMu.
func (s *Service) fillBallast() {
	file, err := os.OpenFile(s.ballastPath(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	if size, err := file.Seek(0, io.SeekEnd); err == nil {
		_, _ = io.CopyN(file, rand.Reader, ballastSize-size)
	}
}

// isFull reports whether err was caused by a full disk. It also checks the free space, because SQLite returns other errors
// when it cannot create a journal's index.
func (s *Service) isFull(err error) bool {
	if _, refused := errors.AsType[*protocol.Error](err); err == nil || refused {
		return false
	}
	var disk unix.Statfs_t
	return store.IsFull(err) || unix.Statfs(s.StateDir, &disk) == nil && float64(disk.Bavail)*float64(disk.Bsize) < nearlyFull
}

// evenIfFull runs work. If that fails because the disk is full, it deletes the ballast and runs work again.
func (s *Service) evenIfFull(work func(diskFull bool) error) error {
	if err := work(false); !s.isFull(err) {
		return err
	}
	s.ballastMu.Lock()
	defer s.ballastMu.Unlock()
	defer s.fillBallast()
	_ = os.Remove(s.ballastPath()) // If there is no ballast, work fails and says why.
	return work(true)
}

// commitAndReclaim commits. On a full disk it also truncates the journal, to free the journal's space.
func (d *database) commitAndReclaim() error {
	if !d.diskFull {
		return d.commit()
	}
	if err := d.tx.Commit(); err != nil {
		return err
	}
	if _, err := d.pool.ExecContext(d.ctx, "PRAGMA wal_checkpoint(TRUNCATE)"); err != nil {
		return err
	}
	return d.begin()
}
