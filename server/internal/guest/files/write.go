//go:build linux

package files

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// A temporary name does not include the file's own name, which may already be of the maximum length.
	tempPrefix, tempSuffix = ".carrel-save-", ".tmp"
	tempRandom             = 16
	// abandonedAfter is far longer than any save waits for its next byte.
	abandonedAfter = time.Hour
	// syncEvery is how many bytes are written between syncs. It keeps each sync short, and
	// limits dirty pages, which count against the sandbox's memory.
	syncEvery = 32 << 20
)

func temporaryName() string { return tempPrefix + rand.Text()[:tempRandom] + tempSuffix }

func isTemporary(name string) bool {
	return len(name) == len(tempPrefix)+tempRandom+len(tempSuffix) &&
		strings.HasPrefix(name, tempPrefix) && strings.HasSuffix(name, tempSuffix)
}

// sweepTemporary reports whether a temporary name belongs to a regular file, which listings hide.
// It removes the file if it is so old that a killed sandbox must have left it.
func (f folder) sweepTemporary(name string) bool {
	stat, err := f.stat(name)
	if err == nil && needRegular(stat) != nil {
		return false
	}
	if err == nil && time.Since(time.Unix(stat.Ctim.Unix())) > abandonedAfter {
		_ = unix.Unlinkat(f.fd, name, 0)
	}
	return true
}

// save is one Write in progress. It writes a temporary file, the draft, and then renames it.
type save struct {
	w *Workspace
	location
	expect string
	draft  *os.File
	// temp is the draft's name, and after an exchange that of the old content.
	// It is removed at the end, unless it is "".
	temp    string
	size    int64
	written versioner
}

// Write atomically replaces a file with everything that content yields. expect is the version
// that the file must have, or ExpectAbsent or ExpectAnything. Write makes every check that
// it can before it reads any content.
func (w *Workspace) Write(path, expect string, content io.Reader) (info protocol.FileInfo, err error) {
	s := &save{w: w, expect: expect, written: newVersioner()}
	defer w.release(s.close)
	err = w.withDisk(func() error { return s.begin(path) })
	if err == nil {
		err = s.fill(content)
	}
	if err == nil {
		info, err = s.commit()
		w.changes.Add(1)
	}
	if errors.Is(err, unix.ENOENT) && s.versioned() {
		err = errDeleted
	}
	return info, explain(path, err)
}

func (s *save) versioned() bool {
	return s.expect != protocol.ExpectAbsent && s.expect != protocol.ExpectAnything
}

func (s *save) begin(path string) (err error) {
	if namesFolder(path) {
		return errFolderPath
	}
	s.location, err = s.w.locate(path, locateOptions{followLast: s.expect != protocol.ExpectAbsent, makeParents: !s.versioned()})
	if err != nil {
		return err
	}
	old, err := s.check()
	if err != nil {
		return err
	}
	mode := uint32(0o666)
	if old != nil {
		mode = old.Mode & 0o600
	}
	temp := temporaryName()
	fd, err := s.open(temp, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
	if errors.Is(err, unix.EACCES) {
		return errFolderReadOnly
	}
	if err == nil {
		s.draft, s.temp = os.NewFile(uintptr(fd), temp), temp
	}
	return err
}

// check fails unless the location holds what the client expects. It returns the
// status of the file that is there, if any.
func (s *save) check() (*unix.Stat_t, error) {
	stat, err := s.stat(s.name)
	switch {
	case errors.Is(err, unix.ENOENT) && !s.versioned():
		return nil, nil
	case err != nil:
		return nil, err
	case s.expect == protocol.ExpectAbsent:
		return nil, unix.EEXIST
	case needRegular(stat) != nil:
		return nil, needRegular(stat)
	case s.readOnly(stat):
		return nil, errReadOnly
	case s.versioned():
		err = s.checkVersion(s.name, s.expect)
	}
	return &stat, err
}

func (f folder) checkVersion(name, version string) error {
	opened, err := f.openFile(name)
	if err != nil {
		return err
	}
	defer opened.Close()
	found, err := opened.version()
	if err == nil && (found != version || found == "") {
		return errChanged
	}
	return err
}

func (s *save) fill(content io.Reader) error {
	buf := make([]byte, chunkSize)
	for synced := int64(0); ; {
		n, readErr := content.Read(buf)
		ended := errors.Is(readErr, io.EOF)
		s.size += int64(n)
		if readErr != nil && !ended {
			return readErr
		}
		if s.size > protocol.MaxUpload {
			return errTooLarge
		}
		if s.size <= protocol.MaxEditable {
			s.written.Write(buf[:n])
		}
		err := s.w.withDisk(func() error {
			if _, err := s.draft.Write(buf[:n]); err != nil || !ended && s.size-synced < syncEvery {
				return err
			}
			synced = s.size
			return s.draft.Sync()
		})
		if err != nil || ended {
			return err
		}
	}
}

func (s *save) close() error {
	if s.temp != "" {
		_ = unix.Unlinkat(s.fd, s.temp, 0)
	}
	// Either may be nil, which Close allows.
	return errors.Join(s.draft.Close(), s.Close())
}
