//go:build linux

package files

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"

	"github.com/carrel-dev/carrel/server/protocol"
)

// snapshotSize is the size up to which a file is read only once, so that no write
// can come between computing its version and sending its bytes.
const snapshotSize = 256 << 10

// versioner computes a file's version, which is a hash of its content.
type versioner struct{ hash.Hash }

func newVersioner() versioner { return versioner{sha256.New()} }

func (v versioner) String() string { return hex.EncodeToString(v.Sum(nil)[:16]) }

// version hashes the file, up to the size that it had when it was opened. It returns "" for
// a file over MaxEditable. The caller must hold a disk slot.
func (f file) version() (string, error) {
	if f.stat.Size > protocol.MaxEditable {
		return "", nil
	}
	v := newVersioner()
	_, err := io.Copy(v, io.NewSectionReader(f, 0, f.stat.Size))
	return v.String(), err
}

// Read calls begin with a file's info, and then writes its content to out. It fails
// before the last byte if that content does not match the version in the info.
func (w *Workspace) Read(path string, begin func(protocol.FileInfo) error, out io.Writer) error {
	var f file
	var info protocol.FileInfo
	err := w.withLocation(path, locateOptions{followLast: true}, func(p location) (err error) {
		f, err = p.openFile(p.name)
		if err == nil {
			info = p.info(f.stat)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer w.release(f.Close)
	var snapshot []byte
	err = w.withDisk(func() (err error) {
		if info.Size > snapshotSize {
			info.Version, err = f.version()
			return err
		}
		snapshot, err = f.head(snapshotSize)
		v := newVersioner()
		v.Write(snapshot)
		info.Size, info.Version = int64(len(snapshot)), v.String()
		return err
	})
	if err == nil {
		err = begin(info)
	}
	if err == nil && snapshot != nil {
		_, err = out.Write(snapshot)
	} else if err == nil {
		err = w.copyOut(out, f, info.Version, make([]byte, chunkSize))
	}
	return explain(path, err)
}

// copyOut writes the file to out, up to the size that it had when it was opened. If version
// is not empty, the content must match it.
func (w *Workspace) copyOut(out io.Writer, f file, version string, buf []byte) error {
	v := newVersioner()
	for offset := int64(0); offset < f.stat.Size; {
		chunk := buf[:min(int64(len(buf)), f.stat.Size-offset)]
		err := w.withDisk(func() error {
			_, err := f.ReadAt(chunk, offset)
			return err
		})
		offset += int64(len(chunk))
		if version != "" {
			v.Write(chunk)
		}
		if errors.Is(err, io.EOF) || err == nil && offset == f.stat.Size && version != "" && v.String() != version {
			return errChangedWhileRead
		}
		if err != nil {
			return err
		}
		if _, err := out.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}
