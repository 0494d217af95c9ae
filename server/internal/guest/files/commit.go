//go:build linux

package files

import (
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

// writerPatience is how long a save waits for a program that had the old file
// open for writing.
const writerPatience = 250 * time.Millisecond

// commit puts the draft in its place.
func (s *save) commit() (info protocol.FileInfo, err error) {
	s.w.commitMu.Lock()
	defer s.w.commitMu.Unlock()
	err = s.w.disk(func() error {
		old, err := s.check()
		if err == nil && old != nil {
			err = s.inherit(old)
		}
		if err != nil {
			return err
		}
		var stat unix.Stat_t
		if err := unix.Fstat(int(s.draft.Fd()), &stat); err != nil {
			return err
		}
		// Watchers take the close of a written file for a change, and NFS
		// may report a full disk only here.
		if err := s.draft.Close(); err != nil {
			return err
		}
		switch s.expect {
		case protocol.ExpectAbsent:
			err = s.w.renameNew(s.folder, s.temp, s.folder, s.name)
		case protocol.ExpectAnything:
			err = s.w.rename(s.fd, s.temp, s.fd, s.name, 0)
		default:
			err = s.exchange()
		}
		if err != nil {
			return err
		}
		_ = s.Sync() // Not every file system can sync a folder.
		if info = s.info(stat); s.size <= protocol.MaxEditable {
			info.Version = s.written.String()
		}
		return nil
	})
	return info, err
}

// inherit gives the draft the old file's mode and, as far as the sandbox's user
// may, its owner, group, ACL and other attributes.
func (s *save) inherit(old *unix.Stat_t) error {
	draft := int(s.draft.Fd())
	if unix.Fchown(draft, int(old.Uid), int(old.Gid)) != nil {
		_ = unix.Fchown(draft, -1, int(old.Gid))
	}
	if f, err := s.openFile(s.name); err == nil {
		defer f.Close()
		buf := make([]byte, chunkSize)
		n, _ := unix.Flistxattr(f.fd, buf)
		for name := range strings.SplitSeq(string(buf[:max(n, 0)]), "\x00") {
			if n, err := unix.Fgetxattr(f.fd, name, buf); err == nil {
				_ = unix.Fsetxattr(draft, name, buf[:n], 0)
			}
		}
	}
	// A file system with no modes of its own may refuse to set one.
	if err := unix.Fchmod(draft, old.Mode&0o7777); !errors.Is(err, unix.EPERM) && !unsupported(err) {
		return err
	}
	return nil
}

// exchange swaps the draft with the file, and then looks at what it took out.
// So a write that landed after the last check is seen, and put back.
func (s *save) exchange() error {
	err := s.w.rename(s.fd, s.temp, s.fd, s.name, unix.RENAME_EXCHANGE)
	if unsupported(err) {
		if err := s.holds(s.name, s.expect); err != nil {
			return err
		}
		return s.w.rename(s.fd, s.temp, s.fd, s.name, 0)
	} else if err != nil {
		return err
	}
	s.awaitWriters(s.temp)
	if s.holds(s.temp, s.expect) == nil {
		return nil
	}
	if s.w.rename(s.fd, s.temp, s.fd, s.name, unix.RENAME_EXCHANGE) == nil {
		if s.awaitWriters(s.temp); s.size > protocol.MaxEditable || s.holds(s.temp, s.written.String()) == nil {
			return errChanged
		}
	}
	// Yet another write landed in between. Neither is ours to drop.
	kept, temp := "carrel-conflict-"+rand.Text()[:8], s.temp
	s.temp = ""
	if err := s.w.renameNew(s.folder, temp, s.folder, kept); err != nil {
		kept = temp
	}
	return fault{protocol.CodeChanged, "changed twice during the save; one of those versions is kept beside it as " + kept}
}

// awaitWriters gives a program that has a file open for writing a moment to
// finish. The kernel tells of one by refusing a read lease.
func (f folder) awaitWriters(name string) {
	opened, err := f.openFile(name)
	if err != nil {
		return
	}
	defer opened.Close()
	for deadline := time.Now().Add(writerPatience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if _, err := unix.FcntlInt(uintptr(opened.fd), unix.F_SETLEASE, unix.F_RDLCK); !errors.Is(err, unix.EAGAIN) {
			return
		}
	}
}

// unsupported is how NFS, some FUSE mounts and gVisor refuse a flag.
func unsupported(err error) bool {
	return errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported)
}

// renameNew renames unless the new name is taken.
func (w *Workspace) renameNew(from folder, oldName string, to folder, newName string) error {
	err := w.rename(from.fd, oldName, to.fd, newName, unix.RENAME_NOREPLACE)
	if !unsupported(err) {
		return err
	}
	if err := unix.Linkat(from.fd, oldName, to.fd, newName, 0); err == nil {
		return unix.Unlinkat(from.fd, oldName, 0)
	}
	// A folder cannot be linked, but its rename replaces only an empty one.
	if _, err := to.stat(newName); err == nil {
		return unix.EEXIST
	}
	return w.rename(from.fd, oldName, to.fd, newName, 0)
}
