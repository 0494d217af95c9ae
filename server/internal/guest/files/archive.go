//go:build linux

package files

import (
	"archive/zip"
	"bufio"
	"cmp"
	"compress/flate"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// A zip ends with a directory of its entries, which stay in memory until then.
	// maxArchived bounds that memory, in bytes, for all zips together.
	maxArchived = 80 << 20
	// archiveCost is the memory that a zip takes, and entryCost what an entry takes besides its name.
	archiveCost, entryCost = 2 << 20, 224
)

var errArchiveLimit = fault{protocol.CodeLimit, "has too many files for one zip, beside any other zips in progress: about 250,000 fit"}

// archive is one zip in progress.
type archive struct {
	w   *Workspace
	zip *zip.Writer
	buf []byte
	// reserved is this zip's share of Workspace.archived.
	reserved int64
}

// Archive writes a folder, ignored files and all, as a zip. A symlink is stored
// as a link; FIFOs, sockets and devices are left out. After an error the zip has
// no central directory, so no program mistakes it for a complete zip.
func (w *Workspace) Archive(ctx context.Context, folderPath string, out io.Writer) error {
	defer w.scheduleFreeMemory()
	buffered := bufio.NewWriterSize(out, chunkSize)
	a := &archive{w: w, zip: zip.NewWriter(buffered), buf: make([]byte, chunkSize)}
	defer func() { w.archived.Add(-a.reserved) }()
	if err := a.reserve(archiveCost); err != nil {
		return explain(folderPath, err)
	}
	var deflater *flate.Writer // It takes about 1 MiB, so it is made on first use and shared by the entries.
	a.zip.RegisterCompressor(zip.Deflate, func(to io.Writer) (io.WriteCloser, error) {
		if deflater == nil {
			deflater, _ = flate.NewWriter(nil, flate.BestSpeed)
		}
		deflater.Reset(to)
		return deflater, nil
	})
	failed := func(names components, err error) error {
		if err == nil || errors.Is(err, errArchiveLimit) {
			return err
		}
		return explain(path.Join(folderPath, protocol.EncodePath(names.String())), err)
	}
	add := func(in folder, names components, _ fs.FileMode) error { return failed(names, a.add(in, names)) }
	err := walker{w, ctx, add, failed}.from(folderPath, nil)
	if err == nil {
		err = cmp.Or(a.zip.Close(), buffered.Flush())
	}
	return explain(folderPath, err)
}

func (a *archive) reserve(size int) error {
	a.reserved += int64(size)
	if a.w.archived.Add(int64(size)) > maxArchived {
		return errArchiveLimit
	}
	return nil
}

func (a *archive) add(in folder, names components) error {
	name := names[len(names)-1]
	var stat unix.Stat_t
	var content file
	var target string
	err := a.w.withDisk(func() (err error) {
		stat, err = in.stat(name)
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFREG:
			content, err = in.openListed(name)
		case unix.S_IFLNK:
			target, err = in.readlink(name)
		}
		return err
	})
	if vanished(err) {
		return nil
	}
	if err != nil {
		return err
	}
	// On Windows a backslash separates names, so `..\` would lead out of the folder.
	header := &zip.FileHeader{Name: strings.ReplaceAll(names.String(), `..\`, ".._"), Modified: time.Unix(stat.Mtim.Unix()).UTC()}
	mode := fs.FileMode(stat.Mode).Perm()
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		defer a.w.release(content.Close)
		header.Method = zip.Deflate
	case unix.S_IFDIR:
		header.Name, mode = header.Name+"/", mode|fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	default:
		return nil
	}
	header.SetMode(mode)
	if err := a.reserve(entryCost + len(header.Name)); err != nil {
		return err
	}
	entry, err := a.zip.CreateHeader(header)
	if err == nil && mode.IsRegular() {
		err = a.w.copyOut(entry, content, "", a.buf)
	} else if err == nil {
		_, err = io.WriteString(entry, target)
	}
	return err
}
