//go:build linux

package jail

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/link"
)

// imageDirs are all of the image that a tool can read, and so where its programs and libraries are.
var imageDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/etc"}

func inImage(path string) bool {
	return slices.ContainsFunc(imageDirs, func(dir string) bool { return strings.HasPrefix(path, dir+"/") })
}

// program is an open file, and the hash of what it holds. Landlock is given this same
// descriptor, so the file that was hashed is the only one that can be executed in its name.
type program struct {
	file *os.File
	// path has no symlink.
	path, sha256 string
	// loader is the ld.so that the kernel runs it with, if any.
	loader string
	stamp  stamp
}

// stamp changes when a file does.
type stamp struct {
	size             int64
	written, changed unix.Timespec
}

// pins keeps programs open, so that a warm call need not hash them again.
type pins map[string]*program

func (p *pins) open(wanted []link.Pin) (programs []*program, err error) {
	if *p == nil {
		*p = pins{}
	}
	for _, pin := range wanted {
		found := (*p)[pin.Path]
		if found == nil {
			if found, err = openProgram(pin.Path); err != nil {
				return nil, err
			}
			(*p)[pin.Path] = found
		}
		if err := found.refresh(); err != nil {
			return nil, err
		} else if found.sha256 != pin.SHA256 {
			return nil, fmt.Errorf(`%s has the SHA-256 %s, and is pinned to %s. If the image was rebuilt, the operator runs "carrel pack pin"`, pin.Path, found.sha256, pin.SHA256)
		}
		programs = append(programs, found)
	}
	return programs, nil
}

func openProgram(path string) (*program, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("the image lacks a program of the pack: %w", err)
	}
	p := &program{file: file}
	if p.path, err = os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd())); err == nil && !inImage(p.path) {
		err = fmt.Errorf("%s is at %s, and a tool's programs must be under one of %s", path, p.path, strings.Join(imageDirs, ", "))
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return p, nil
}

// refresh hashes the file, unless it is as it was. The image is read-only, so only the host could change it.
func (p *program) refresh() error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(p.file.Fd()), &stat); err != nil {
		return err
	}
	now := stamp{stat.Size, stat.Mtim, stat.Ctim}
	if now == p.stamp && p.sha256 != "" {
		return nil
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(p.file, 0, stat.Size)); err != nil {
		return err
	}
	p.sha256, p.stamp, p.loader = hex.EncodeToString(sum.Sum(nil)), now, loaderOf(p.file)
	return nil
}

// loaderOf is empty for a static program, and for a script, whose interpreter must be a helper.
func loaderOf(file *os.File) string {
	parsed, err := elf.NewFile(file)
	if err != nil {
		return ""
	}
	for _, segment := range parsed.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), unix.PathMax))
			return strings.TrimRight(string(name), "\x00")
		}
	}
	return ""
}
