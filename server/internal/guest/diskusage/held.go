//go:build linux

package diskusage

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/safedir"
)

// Held returns the size of the areas' deleted files that processes still have open. No
// walk finds those. It misses a process that has closed itself to its own user.
func (areas Areas) Held(ctx context.Context) (size int64) {
	type identity struct{ device, inode uint64 }
	seen := map[identity]bool{}
	eachIn("/proc", func(pid string) {
		if _, err := strconv.Atoi(pid); err != nil || ctx.Err() != nil {
			return
		}
		eachIn("/proc/"+pid+"/fd", func(fd string) {
			open := "/proc/" + pid + "/fd/" + fd
			target, _ := os.Readlink(open)
			var stat unix.Stat_t
			if !slices.ContainsFunc(areas, func(a Area) bool { return strings.HasPrefix(target, a.Dir+"/") }) ||
				unix.Stat(open, &stat) != nil || stat.Nlink > 0 || stat.Blocks == 0 || seen[identity{stat.Dev, stat.Ino}] {
				return
			}
			seen[identity{stat.Dev, stat.Ino}] = true
			size += stat.Blocks * 512
		})
	})
	return size
}

func eachIn(dir string, visit func(name string)) {
	if f, err := safedir.Enter(unix.AT_FDCWD, dir, safedir.AsItIs); err == nil {
		defer f.Close()
		_ = f.Each(func(name string) error {
			visit(name)
			return nil
		})
	}
}
