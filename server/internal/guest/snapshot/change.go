//go:build linux

package snapshot

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/guest/safedir"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

type change struct {
	steps  *tree.Reader
	result link.TreeChanged
}

// Change applies the steps that it reads from in, and continues past steps that fail. Each file appears whole or not at all.
func (p Project) Change(in io.Reader) (link.TreeChanged, error) {
	c := &change{steps: tree.NewReader(in)}
	disk, err := safedir.Enter(unix.AT_FDCWD, p.Dir, safedir.GrantWrite)
	if err != nil {
		return c.result, err
	}
	fd, err := unix.Dup(disk.FD)
	if err != nil {
		disk.Close()
		return c.result, err
	}
	defer unix.Close(fd)
	c.folder(disk, "")
	return c.result, cmp.Or(c.steps.Err, unix.Syncfs(fd))
}

func (c *change) recordFailure(path string, err error) {
	if err == nil {
		return
	}
	c.result.Full = c.result.Full || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
	c.result.Failed++
	if len(c.result.Failures) < protocol.MaxSkipped {
		c.result.Failures = append(c.result.Failures, fmt.Sprintf("%.300q: %v", protocol.EncodePath(path), err))
	}
}

// folder applies the steps inside f, closes f, and returns the verb of the step that ended the folder.
func (c *change) folder(f *safedir.Folder, path string) tree.Verb {
	for {
		step := c.steps.Step()
		if c.steps.Err != nil || step.Verb == tree.Drop {
			f.Close()
			return step.Verb
		}
		if step.Verb == tree.Leave {
			c.recordFailure(path, f.CloseAs(step.Mode))
			return step.Verb
		}
		at := tree.Join(path, step.Name)
		c.recordFailure(at, c.apply(f.FD, at, step))
	}
}

func (c *change) apply(in int, path string, step tree.Step) error {
	switch step.Verb {
	case tree.Enter:
		inner, err := c.enter(in, path, step.Name)
		if err != nil {
			c.skipFolder()
			return err
		}
		if c.folder(inner, path) != tree.Drop {
			return nil
		}
		// A folder that is not empty holds files that are in no checkpoint, so it stays.
		return ignoring(unix.Unlinkat(in, step.Name, unix.AT_REMOVEDIR), unix.ENOTEMPTY)
	case tree.Remove:
		return ignoring(unix.Unlinkat(in, step.Name, 0), unix.ENOENT)
	case tree.SetAside:
		return c.setAside(in, path, step.Name)
	}
	next := ".carrel-" + ids.New()
	var err error
	if step.Verb == tree.Link {
		err = unix.Symlinkat(step.Target, in, next)
	} else {
		err = c.write(in, next, step.Mode)
	}
	if stat, statErr := safedir.Lstat(in, step.Name); err == nil && statErr == nil && safedir.IsFolder(stat) {
		err = c.setAside(in, path, step.Name)
	}
	if err == nil {
		err = unix.Renameat(in, next, in, step.Name)
	}
	if err != nil {
		_ = unix.Unlinkat(in, next, 0)
	}
	return err
}

func ignoring(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

func (c *change) enter(in int, path, name string) (*safedir.Folder, error) {
	f, err := safedir.Enter(in, name, safedir.GrantWrite)
	if !safedir.Vanished(err) {
		return f, err
	}
	if err := c.setAside(in, path, name); err != nil {
		return nil, err
	}
	if err := unix.Mkdirat(in, name, safedir.GrantWrite); err != nil {
		return nil, err
	}
	return safedir.Enter(in, name, safedir.GrantWrite)
}

// skipFolder discards the steps inside a folder that could not be entered.
func (c *change) skipFolder() {
	for depth := 1; depth > 0 && c.steps.Err == nil; {
		switch c.steps.Step().Verb {
		case tree.Enter:
			depth++
		case tree.Leave, tree.Drop:
			depth--
		case tree.Write:
			c.steps.Content(func([]byte) error { return nil })
		}
	}
}

// write creates a file. It consumes the step's whole content even after a failure, so that the next step can be read.
func (c *change) write(in int, name string, mode uint32) error {
	fd, err := unix.Openat(in, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	file := os.NewFile(uintptr(fd), name)
	var size int64
	c.steps.Content(func(piece []byte) error {
		if err == nil {
			err = writeSparse(file, piece, size)
		}
		size += int64(len(piece))
		return nil
	})
	err = cmp.Or(err, c.steps.Err)
	if err == nil {
		err = cmp.Or(file.Truncate(size), unix.Fchmod(fd, mode))
	}
	err = cmp.Or(err, file.Close())
	if cause := errors.Unwrap(err); cause != nil {
		return cause // Leave the temporary name out of the message.
	}
	return err
}

var zeros [4096]byte

// writeSparse leaves a hole for each block of zeros.
func writeSparse(file *os.File, data []byte, offset int64) error {
	start := 0 // The first byte that is not yet written.
	for at := 0; at+len(zeros) <= len(data); at += len(zeros) {
		if !bytes.Equal(data[at:at+len(zeros)], zeros[:]) {
			continue
		}
		if _, err := file.WriteAt(data[start:at], offset+int64(start)); err != nil {
			return err
		}
		start = at + len(zeros)
	}
	_, err := file.WriteAt(data[start:], offset+int64(start))
	return err
}

// setAside renames an entry that is in the way, so that a restore never deletes it.
func (c *change) setAside(in int, path, name string) error {
	if _, err := safedir.Lstat(in, name); err != nil {
		return ignoring(err, unix.ENOENT)
	}
	stem := tree.AsideName(name)
	aside := stem
	for n := 2; unix.Faccessat(in, aside, unix.F_OK, unix.AT_SYMLINK_NOFOLLOW) == nil; n++ {
		aside = fmt.Sprint(stem, "-", n)
	}
	err := unix.Renameat(in, name, in, aside)
	if err == nil && len(c.result.SetAside) < protocol.MaxSkipped {
		c.result.SetAside = append(c.result.SetAside, protocol.EncodePath(strings.TrimSuffix(path, name)+aside))
	}
	return err
}
