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

// snapshotSize is the size up to which a file is read only once, so that a
// writer cannot get between its version and its bytes.
const snapshotSize = 256 << 10

// versioner hashes content.
type versioner struct{ hash.Hash }

func newVersioner() versioner { return versioner{sha256.New()} }

func (v versioner) String() string { return hex.EncodeToString(v.Sum(nil)[:16]) }

// version hashes as much as the file had when it was opened. It is "" for a file
// over MaxEditable, and needs a turn at the disk.
func (f file) version() (string, error) {
	if f.stat.Size > protocol.MaxEditable {
		return "", nil
	}
	v := newVersioner()
	_, err := io.Copy(v, io.NewSectionReader(f, 0, f.stat.Size))
	return v.String(), err
}

// Read describes a file to begin, then writes its content to out. It fails
// before the last byte if that content is not what the version stands for.
func (w *Workspace) Read(path string, begin func(protocol.FileInfo) error, out io.Writer) error {
	var f file
	var info protocol.FileInfo
	err := w.at(path, reach{through: true}, func(p place) (err error) {
		if f, err = p.openFile(p.name); err == nil {
			info = p.info(f.stat)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer w.release(f.Close)
	var snapshot []byte
	err = w.disk(func() (err error) {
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

// copyOut writes as much as the file had when it was opened, and holds that to
// the version, if there is one.
func (w *Workspace) copyOut(out io.Writer, f file, version string, buf []byte) error {
	v := newVersioner()
	for offset := int64(0); offset < f.stat.Size; {
		chunk := buf[:min(int64(len(buf)), f.stat.Size-offset)]
		err := w.disk(func() error {
			_, err := f.ReadAt(chunk, offset)
			return err
		})
		if offset += int64(len(chunk)); version != "" {
			v.Write(chunk)
		}
		if errors.Is(err, io.EOF) || err == nil && offset == f.stat.Size && version != "" && v.String() != version {
			return errUnsteady
		} else if err != nil {
			return err
		}
		if _, err := out.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}
