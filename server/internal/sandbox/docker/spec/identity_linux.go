package spec

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// identify adds the birth time, on the file systems that keep one.
func identify(path string) (string, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat)
	switch {
	case errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM): // An old kernel, or a seccomp filter.
		var plain unix.Stat_t
		err := unix.Lstat(path, &plain)
		return fmt.Sprint(plain.Ino), err
	case stat.Mask&unix.STATX_BTIME == 0 || stat.Btime.Sec == 0:
		return fmt.Sprint(stat.Ino), err
	}
	return fmt.Sprintf("%d:%d.%09d", stat.Ino, stat.Btime.Sec, stat.Btime.Nsec), err
}
