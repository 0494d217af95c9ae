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

// Even to read a database, or to delete from it, SQLite needs some room. A file beside Folder
// keeps that much free, and is deleted for as long as it is needed.
const (
	spareName = Folder + ".spare"
	spareSize = 4 << 20
	// What is done in one transaction then: rows deleted, or pages moved.
	tightRows  = 32
	tightPages = 128
	// nearlyFull is less than SQLite needs to open a database.
	nearlyFull = 128 << 10
)

func (s *Service) sparePath() string { return filepath.Join(s.StateDir, spareName) }

func (s *Service) keepSpareRoom() {
	s.lending.Lock()
	defer s.lending.Unlock()
	s.fillSpareRoom()
}

// fillSpareRoom takes what it can get. Zeros would take no room on a disk that compresses.
func (s *Service) fillSpareRoom() {
	file, err := os.OpenFile(s.sparePath(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	if size, err := file.Seek(0, io.SeekEnd); err == nil {
		_, _ = io.CopyN(file, rand.Reader, spareSize-size)
	}
}

// isFull also goes by the disk, since SQLite has other errors for a journal's index that it cannot make.
func (s *Service) isFull(err error) bool {
	if _, refused := errors.AsType[*protocol.Error](err); err == nil || refused {
		return false
	}
	var disk unix.Statfs_t
	return store.IsFull(err) || unix.Statfs(s.StateDir, &disk) == nil && float64(disk.Bavail)*float64(disk.Bsize) < nearlyFull
}

// evenIfFull runs work, and if the disk is full runs it again in the spare room.
func (s *Service) evenIfFull(work func(tight bool) error) error {
	if err := work(false); !s.isFull(err) {
		return err
	}
	s.lending.Lock()
	defer s.lending.Unlock()
	defer s.fillSpareRoom()
	_ = os.Remove(s.sparePath()) // Without one, work says what is wrong.
	return work(true)
}

// settle commits. On a full disk it also empties the journal, which gives its room back.
func (d *database) settle() error {
	if !d.tight {
		return d.commit()
	} else if err := d.tx.Commit(); err != nil {
		return err
	} else if _, err := d.pool.ExecContext(d.ctx, "PRAGMA wal_checkpoint(TRUNCATE)"); err != nil {
		return err
	}
	return d.begin()
}
