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

// imageDirs are the folders of the image that a tool can read. Its programs and libraries must be in them.
var imageDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/etc"}

func inImage(path string) bool {
	return slices.ContainsFunc(imageDirs, func(dir string) bool { return strings.HasPrefix(path, dir+"/") })
}

// program is an open executable and the hash of its content. Landlock is given this same
// descriptor, so only the file that was hashed can be executed under its name.
type program struct {
	file *os.File
	// path has its symlinks resolved.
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

// programCache keeps programs open, by path, so that later calls need not hash them again.
type programCache map[string]*program

func (p *programCache) open(wanted []link.Pin) (programs []*program, err error) {
	if *p == nil {
		*p = programCache{}
	}
	for _, pin := range wanted {
		found := (*p)[pin.Path]
		if found == nil {
			found, err = openProgram(pin.Path)
			if err != nil {
				return nil, err
			}
			(*p)[pin.Path] = found
		}
		if err := found.refresh(); err != nil {
			return nil, err
		}
		if found.sha256 != pin.SHA256 {
			return nil, fmt.Errorf(`%s has the SHA-256 %s, and is pinned to %s. `+
				`If the image was rebuilt, the operator runs "carrel pack pin"`, pin.Path, found.sha256, pin.SHA256)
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
	p.path, err = os.Readlink(fmt.Sprint("/proc/self/fd/", file.Fd()))
	if err == nil && !inImage(p.path) {
		err = fmt.Errorf("%s is at %s, and a tool's programs must be under one of %s", path, p.path, strings.Join(imageDirs, ", "))
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return p, nil
}

// refresh hashes the file again if its size or times have changed. The image is read-only, so only the host could change it.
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

// loaderOf returns a program's ELF interpreter. It returns "" for a static program, and for
// a script, whose interpreter must itself be pinned as a helper.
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
