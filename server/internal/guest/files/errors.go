//go:build linux

package files

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

// fault is an error about a path, to which explain adds the path.
type fault struct {
	code protocol.Code
	// text follows the quoted path.
	text string
}

func (f fault) Error() string { return f.text }

var (
	errDotDot           = fault{protocol.CodeOutside, `has "..", which could lead out of /workspace`}
	errAbsolute         = fault{protocol.CodeOutside, "is an absolute path outside /workspace"}
	errLinkEscape       = fault{protocol.CodeOutside, "leads out of /workspace through a symlink"}
	errNUL              = fault{protocol.CodeInvalid, "has a NUL"}
	errRoot             = fault{protocol.CodeInvalid, "is the project itself"}
	errIntoItself       = fault{protocol.CodeInvalid, "is inside the folder that would be moved"}
	errReserved         = fault{protocol.CodeInvalid, "is a name that is reserved for saves in progress"}
	errFolderPath       = fault{protocol.CodeInvalid, "ends in a slash, so it cannot be the name of a file"}
	errTooDeep          = fault{protocol.CodeTooLarge, "has folders nested more than 256 deep"}
	errTooLarge         = fault{protocol.CodeTooLarge, "would be over the limit of 16 GiB"}
	errSpecial          = fault{protocol.CodeConflict, "is a FIFO, socket or device, and not a file"}
	errReadOnly         = fault{protocol.CodeForbidden, `is read-only: "chmod u+w" makes it writable`}
	errFolderReadOnly   = fault{protocol.CodeForbidden, "cannot be saved, because its folder is not writable"}
	errChanged          = fault{protocol.CodeChanged, "has changed since it was read"}
	errDeleted          = fault{protocol.CodeChanged, "has been deleted since it was read"}
	errChangedWhileRead = fault{protocol.CodeConflict, "changed while it was being read: try again"}
)

var faultOf = map[unix.Errno]fault{
	unix.ENOENT:       {protocol.CodeNotFound, "does not exist"},
	unix.EEXIST:       {protocol.CodeExists, "exists already"},
	unix.ENOTDIR:      {protocol.CodeConflict, "needs a folder where there is a file"},
	unix.EISDIR:       {protocol.CodeConflict, "is a folder"},
	unix.ENOTEMPTY:    {protocol.CodeConflict, "is still being written to: try again"},
	unix.EWOULDBLOCK:  {protocol.CodeConflict, "is locked by another program: try again"},
	unix.ELOOP:        {protocol.CodeConflict, "passes through too many symlinks, or one that keeps changing"},
	unix.ENXIO:        errSpecial,
	unix.EXDEV:        {protocol.CodeConflict, "is on another file system"},
	unix.EBUSY:        {protocol.CodeConflict, "is a mount point, or in use"},
	unix.EACCES:       {protocol.CodeForbidden, "is not accessible to the sandbox's user: permission denied"},
	unix.EPERM:        {protocol.CodeForbidden, "is not accessible to the sandbox's user: operation not permitted"},
	unix.EROFS:        {protocol.CodeForbidden, "is on a read-only file system"},
	unix.ENAMETOOLONG: {protocol.CodeInvalid, "is too long: a name may have 255 bytes, and a path 4096"},
	unix.ENOSPC:       {protocol.CodeDiskFull, "was not written, because the disk is full"},
	unix.EDQUOT:       {protocol.CodeDiskFull, "was not written, because the disk quota is used up"},
	unix.EFBIG:        {protocol.CodeTooLarge, "would be larger than the file system allows"},
}

// explain puts an error about a path into words for the user.
func explain(path string, err error) error {
	if _, done := errors.AsType[*protocol.Error](err); done || err == nil {
		return err
	}
	f, known := errors.AsType[fault](err)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		f, known = faultOf[errno]
	}
	if !known {
		f = fault{protocol.CodeUnavailable, "failed: " + err.Error()}
	}
	return protocol.Errorf(f.code, "%.300q %s", protocol.DecodePath(path), f.text)
}
