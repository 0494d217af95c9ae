//go:build full

package securitytests

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// With -v it prints the figures in docs/disk.md.
func TestAFillerAtFullSpeedIsPausedBeforeItEnds(t *testing.T) {
	const allowance, bound = 1 << 10, 8 << 10 // MiB
	for _, files := range []int{0, 100_000} {
		for range 3 {
			t.Run(fmt.Sprint(files, " other files"), func(t *testing.T) {
				c := serve(t, fmt.Sprintf("CARREL_DISK_ALLOWANCE=%dMiB", allowance))
				in := c.enter()
				in.sh(fmt.Sprintf("mkdir many; cd many; seq %d | xargs -r touch", files))
				before := must(c.api.DiskUse(bounded(t), c.ready.Session, ""))(t).Used >> 20
				sh, began := in.shell(), time.Now()
				sh.enter(fmt.Sprintf("dd if=/dev/zero of=big bs=1M count=%d", bound))
				c.awaitPause("disk.allowance")
				big := must(os.Stat(filepath.Join(c.project, "big")))(t)
				written := big.Size() >> 20
				if written == bound {
					t.Error("the filler ran to its end")
				}
				t.Logf("%d MiB over, writing %.0f MiB/s", before+written-allowance, float64(written)/big.ModTime().Sub(began).Seconds())
			})
		}
	}
}
