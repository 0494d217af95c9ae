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

// Change takes steps, and goes on past those that fail. Each file appears whole or not at all.
func (p Project) Change(in io.Reader) (link.TreeChanged, error) {
	c := &change{steps: tree.NewReader(in)}
	disk, err := safedir.Enter(unix.AT_FDCWD, p.Dir, safedir.Changing)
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

func (c *change) note(path string, err error) {
	if err == nil {
		return
	}
	c.result.Full = c.result.Full || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
	if c.result.Failed++; len(c.result.Failures) < protocol.MaxSkipped {
		c.result.Failures = append(c.result.Failures, fmt.Sprintf("%.300q: %v", protocol.EncodePath(path), err))
	}
}

// folder takes the steps in f, closes it, and returns the verb that left it.
func (c *change) folder(f *safedir.Folder, path string) tree.Verb {
	for {
		step := c.steps.Step()
		if c.steps.Err != nil || step.Verb == tree.Drop {
			f.Close()
			return step.Verb
		} else if step.Verb == tree.Leave {
			c.note(path, f.CloseAs(step.Mode))
			return step.Verb
		}
		at := tree.Join(path, step.Name)
		c.note(at, c.take(f.FD, at, step))
	}
}

func (c *change) take(in int, path string, step tree.Step) error {
	switch step.Verb {
	case tree.Enter:
		inner, err := c.enter(in, path, step.Name)
		if err != nil {
			c.passOver()
			return err
		}
		if c.folder(inner, path) != tree.Drop {
			return nil
		}
		// What is still in it is in no checkpoint.
		return unless(unix.Unlinkat(in, step.Name, unix.AT_REMOVEDIR), unix.ENOTEMPTY)
	case tree.Remove:
		return unless(unix.Unlinkat(in, step.Name, 0), unix.ENOENT)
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

func unless(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

func (c *change) enter(in int, path, name string) (*safedir.Folder, error) {
	f, err := safedir.Enter(in, name, safedir.Changing)
	if !safedir.Vanished(err) {
		return f, err
	}
	if err := c.setAside(in, path, name); err != nil {
		return nil, err
	}
	if err := unix.Mkdirat(in, name, safedir.Changing); err != nil {
		return nil, err
	}
	return safedir.Enter(in, name, safedir.Changing)
}

// passOver drops the steps in a folder that could not be entered.
func (c *change) passOver() {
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

// write takes the whole content, even after a failure.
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
	if err = cmp.Or(err, c.steps.Err); err == nil {
		err = cmp.Or(file.Truncate(size), unix.Fchmod(fd, mode))
	}
	if err = cmp.Or(err, file.Close()); errors.Unwrap(err) != nil {
		return errors.Unwrap(err) // Without the passing name.
	}
	return err
}

var zeros [4096]byte

// writeSparse leaves a hole for each block of zeros.
func writeSparse(file *os.File, data []byte, offset int64) error {
	start := 0 // of what has yet to be written
	for at := 0; at+len(zeros) <= len(data); at += len(zeros) {
		if !bytes.Equal(data[at:at+len(zeros)], zeros[:]) {
			continue
		} else if _, err := file.WriteAt(data[start:at], offset+int64(start)); err != nil {
			return err
		}
		start = at + len(zeros)
	}
	_, err := file.WriteAt(data[start:], offset+int64(start))
	return err
}

func (c *change) setAside(in int, path, name string) error {
	if _, err := safedir.Lstat(in, name); err != nil {
		return unless(err, unix.ENOENT)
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
