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
	// A temporary name owes nothing to its file's, which may be as long as any.
	tempPrefix, tempSuffix = ".carrel-save-", ".tmp"
	tempRandom             = 16
	// abandonedAfter is far longer than any save waits for its next byte.
	abandonedAfter = time.Hour
	// syncEvery keeps each wait for the disk short, and dirty pages, which
	// count against the sandbox's memory, few.
	syncEvery = 32 << 20
)

func temporaryName() string { return tempPrefix + rand.Text()[:tempRandom] + tempSuffix }

func isTemporary(name string) bool {
	return len(name) == len(tempPrefix)+tempRandom+len(tempSuffix) && strings.HasPrefix(name, tempPrefix) && strings.HasSuffix(name, tempSuffix)
}

// sweep reports whether a temporary name is that of a file, and removes one that
// a killed sandbox left behind.
func (f folder) sweep(name string) bool {
	stat, err := f.stat(name)
	if err == nil && needRegular(stat) != nil {
		return false
	}
	if err == nil && time.Since(time.Unix(stat.Ctim.Unix())) > abandonedAfter {
		_ = unix.Unlinkat(f.fd, name, 0)
	}
	return true
}

// save is new content on its way to a place.
type save struct {
	w *Workspace
	place
	expect string
	draft  *os.File
	// temp is the draft's name, and after an exchange that of the old content.
	// It is removed at the end, unless it is "".
	temp    string
	size    int64
	written versioner
}

// Write replaces a file with all that content gives before io.EOF, or changes
// no file. It expects a version, ExpectAbsent or ExpectAnything, and refuses
// what it can before it reads any content.
func (w *Workspace) Write(path, expect string, content io.Reader) (info protocol.FileInfo, err error) {
	s := &save{w: w, expect: expect, written: newVersioner()}
	defer w.release(s.close)
	if err = w.disk(func() error { return s.begin(path) }); err == nil {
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
	if s.place, err = s.w.find(path, reach{through: s.expect != protocol.ExpectAbsent, making: !s.versioned()}); err != nil {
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
		return errShutFolder
	} else if err == nil {
		s.draft, s.temp = os.NewFile(uintptr(fd), temp), temp
	}
	return err
}

// check refuses unless the place holds what is expected. It returns the file
// that is there, if any.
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
		err = s.holds(s.name, s.expect)
	}
	return &stat, err
}

func (f folder) holds(name, version string) error {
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
		if s.size += int64(n); readErr != nil && !ended {
			return readErr
		} else if s.size > protocol.MaxUpload {
			return errTooLarge
		} else if s.size <= protocol.MaxEditable {
			s.written.Write(buf[:n])
		}
		err := s.w.disk(func() error {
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
