//go:build linux

package jail

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/link"
)

const (
	readFile = unix.LANDLOCK_ACCESS_FS_READ_FILE
	readAll  = readFile | unix.LANDLOCK_ACCESS_FS_READ_DIR
	execute  = readFile | unix.LANDLOCK_ACCESS_FS_EXECUTE
	writeAll = readAll | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_SYM |
		unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR
)

// handled returns all that a version of Landlock can forbid.
func handled(version uintptr) (attr unix.LandlockRulesetAttr) {
	attr.Handled_access_fs = unix.LANDLOCK_ACCESS_FS_REFER - 1
	for since, right := range map[uintptr]uint64{2: unix.LANDLOCK_ACCESS_FS_REFER, 3: unix.LANDLOCK_ACCESS_FS_TRUNCATE, 5: unix.LANDLOCK_ACCESS_FS_IOCTL_DEV} {
		if version >= since {
			attr.Handled_access_fs |= right
		}
	}
	if version >= 6 {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	return attr
}

// places lists all that the tool can open. It has no /proc, where another process could be seen.
func (c plan) places() map[string]uint64 {
	places := map[string]uint64{
		link.JailHome: writeAll, c.roots: readAll,
		"/dev/null": readFile | unix.LANDLOCK_ACCESS_FS_WRITE_FILE, "/dev/zero": readFile, "/dev/urandom": readFile, "/dev/random": readFile,
	}
	for _, dir := range imageDirs {
		places[dir] = readAll
	}
	if rights := map[string]uint64{"read": readAll, "write": writeAll}[c.access]; rights != 0 {
		places[c.workspace] = rights
	}
	for _, p := range c.programs {
		if p.loader != "" {
			places[p.loader] = execute
		}
	}
	return places
}

// landlock confines the calling thread, and names what it applied.
func (c plan) landlock() (string, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return "landlock", errno
	}
	name, attr := fmt.Sprint("landlock-v", version), handled(version)
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return name, errno
	}
	defer unix.Close(int(ruleset))
	var failures []error
	allow := func(fd int, rights uint64) {
		rule := unix.LandlockPathBeneathAttr{Allowed_access: rights & attr.Handled_access_fs, Parent_fd: int32(fd)}
		if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
			failures = append(failures, errno)
		}
	}
	for path, rights := range c.places() {
		// What cannot be opened stays forbidden.
		if fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
			allow(fd, rights)
			_ = unix.Close(fd)
		}
	}
	for _, p := range c.programs {
		allow(int(p.file.Fd()), execute)
	}
	if err := errors.Join(append(failures, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))...); err != nil {
		return name, err
	} else if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return name, errno
	}
	return name, nil
}
