//go:build linux

package diskusage

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/internal/guest/safedir"
)

// OpenDeleted returns the size of the areas' deleted files that processes still have open, which
// no walk can find. It misses the files of a non-dumpable process.
func (areas Areas) OpenDeleted(ctx context.Context) (size int64) {
	type identity struct{ device, inode uint64 }
	seen := map[identity]bool{}
	pids, _ := process.PIDs()
	for _, pid := range pids {
		if ctx.Err() != nil {
			break
		}
		descriptors := "/proc/" + strconv.Itoa(pid) + "/fd"
		eachIn(descriptors, func(fd string) {
			open := descriptors + "/" + fd
			target, _ := os.Readlink(open)
			if !slices.ContainsFunc(areas, func(a Area) bool { return strings.HasPrefix(target, a.Dir+"/") }) {
				return
			}
			var stat unix.Stat_t
			if unix.Stat(open, &stat) != nil || stat.Nlink > 0 || stat.Blocks == 0 || seen[identity{stat.Dev, stat.Ino}] {
				return
			}
			seen[identity{stat.Dev, stat.Ino}] = true
			size += stat.Blocks * 512
		})
	}
	return size
}

func eachIn(dir string, visit func(name string)) {
	if f, err := safedir.Enter(unix.AT_FDCWD, dir, safedir.GrantNone); err == nil {
		defer f.Close()
		_ = f.Each(func(name string) error {
			visit(name)
			return nil
		})
	}
}
