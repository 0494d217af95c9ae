package spec

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// identify leaves out the birth time, which macOS moves back when an older modification time is
// set. APFS needs none, since it counts inode numbers up.
func identify(path string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return "", err
	}
	var volume unix.Statfs_t
	if unix.Statfs(path, &volume) == nil && unix.ByteSliceToString(volume.Fstypename[:]) == "apfs" {
		return fmt.Sprintf("%d:apfs", stat.Ino), nil
	}
	return fmt.Sprint(stat.Ino), nil
}
