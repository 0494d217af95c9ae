//go:build full

package securitytests

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

// With -v it prints the figures in docs/reference/disk.md.
func TestAFillerAtFullSpeedIsPausedBeforeItEnds(t *testing.T) {
	const allowance, bound = 1 << 10, 8 << 10 // MiB
	for _, files := range []int{0, 100_000} {
		for range 3 {
			t.Run(fmt.Sprint(files, " other files"), func(t *testing.T) {
				c := serve(t, fmt.Sprintf("CARREL_DISK_ALLOWANCE=%dMiB", allowance))
				in := c.connect()
				in.sh(fmt.Sprintf("mkdir many; cd many; seq %d | xargs -r touch", files))
				before := must(c.api.DiskUse(testCtx(t), c.ready.Session, ""))(t).Used >> 20
				sh, began := in.shell(), time.Now()
				sh.typeLine(fmt.Sprintf("dd if=/dev/zero of=big bs=1M count=%d", bound))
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

// serveOnOwnDisk is serve, with the data folder on a new ext4 file system.
func serveOnOwnDisk(t *testing.T, size string, settings ...string) *carrel {
	c := install(t, settings...)
	image := filepath.Join(c.home, "disk.img")
	check(t, os.Mkdir(c.dataDir, 0o711))
	asRoot(t, "mkfs.ext4", "-q", "-m0", "-E", fmt.Sprint("root_owner=", os.Getuid(), ":0"), image, size)
	asRoot(t, "mount", "-o", "loop", image, c.dataDir)
	t.Cleanup(func() { asRoot(t, "umount", "--lazy", c.dataDir) })
	return c.serve()
}

func TestUnderTheDefaultsAFillerAtFullSpeedLeavesRoomOnTheDisk(t *testing.T) {
	for name, filler := range map[string]string{
		"one writer":      "dd if=/dev/zero of=big bs=1M count=4096",
		"twelve writers":  "for i in $(seq 12); do dd if=/dev/zero of=big$i bs=8M count=40 & done", // Cgroup v1 fails to freeze these.
		"a deleted file":  "exec 3>big; rm big; dd if=/dev/zero bs=1M count=4096 >&3",
		"posix_fallocate": "fallocate --posix --length 4G big",
	} {
		t.Run(name, func(t *testing.T) {
			c := serveOnOwnDisk(t, "3G")
			c.connect().shell().typeLine(filler)
			c.awaitPause("disk.reserve")
			var disk unix.Statfs_t
			check(t, unix.Statfs(c.dataDir, &disk))
			free, size := int64(disk.Bavail)*disk.Bsize>>20, int64(disk.Blocks)*disk.Bsize>>20
			t.Logf("%d MiB are free, with a reserve of %d", free, size/10)
			if free < 16 {
				t.Error("the disk is full")
			}
		})
	}
}

func TestAnIdleProjectRunsOnWhileOthersWriteToItsDisk(t *testing.T) {
	c := serveOnOwnDisk(t, "3G", "CARREL_DISK_ALLOWANCE=256MiB")
	// These make each measurement slow, and leave little of the allowance.
	c.connect().sh("seq 50000 | xargs touch")
	must(c.api.DiskUse(testCtx(t), c.ready.Session, ""))(t)
	ballast := make([]byte, 256<<20)
	for range 20 {
		check(t, os.WriteFile(filepath.Join(c.dataDir, "of the host"), ballast, 0o600))
		if must(c.engine.ContainerInspect(testCtx(t), c.ready.Container))(t).State.Paused || c.session().State != protocol.StateRunning {
			t.Fatalf("it was paused: %+v", c.session())
		}
	}
	if c.hasReceipt("disk.pause", "event") {
		t.Error("there is a receipt of a pause")
	}
}
