package securitytests

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

// useUp fills the file system that holds dir, which must be a small one of the
// test's own, and returns what frees it again.
func useUp(t *testing.T, dir string) (free func()) {
	t.Helper()
	name := filepath.Join(dir, "ballast")
	if err := os.WriteFile(name, make([]byte, dataDiskMiB<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
	return func() { check(t, os.Remove(name)) }
}

const dataDiskMiB = 48

func TestAFullDataDiskRefusesClearlyAndRecovers(t *testing.T) {
	t.Parallel()
	c := install(t, "CARREL_DISK_RESERVE=off", "CARREL_CHECKPOINTS_INTERVAL=off")
	check(t, os.Mkdir(c.dataDir, 0o711))
	asRoot(t, "mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=%dm,mode=711,uid=%d", dataDiskMiB, os.Getuid()), "tmpfs", c.dataDir)
	t.Cleanup(func() { asRoot(t, "umount", "--lazy", c.dataDir) })
	sh, files := c.serve().marked(), c.api.Files(c.ready.Session)
	first := must(files.Write(bounded(t), "file", protocol.ExpectAbsent, strings.NewReader("old")))(t)
	checkpoints := c.api.Checkpoints(c.ready.Session)
	kept := must(checkpoints.New(bounded(t), protocol.NewCheckpoint{}))(t)
	c.enter().sh("for i in $(seq 1500); do head -c 3000 /dev/urandom >junk$i; done; head -c 6M /dev/urandom >junk")
	large := must(checkpoints.New(bounded(t), protocol.NewCheckpoint{}))(t)
	c.enter().sh("rm junk*")
	must(checkpoints.New(bounded(t), protocol.NewCheckpoint{}))(t)
	free := useUp(t, c.dataDir)

	// Nothing is granted that could not be written down.
	refusals := func() {
		_, err := files.Write(bounded(t), "file", first.Version, strings.NewReader("new"))
		wantRefusal(t, err, protocol.CodeDiskFull, "disk is full")
		_, err = c.api.NewAPIToken(bounded(t), protocol.NewAPIToken{Name: "refused"})
		wantRefusal(t, err, protocol.CodeDiskFull, "disk is full")
		_, err = c.another()
		wantRefusal(t, err, protocol.CodeDiskFull, "disk is full")
		_, err = checkpoints.New(bounded(t), protocol.NewCheckpoint{})
		wantRefusal(t, err, protocol.CodeDiskFull, "disk is full")
		_, err = checkpoints.Restore(bounded(t), kept.ID)
		wantRefusal(t, err, protocol.CodeDiskFull, "disk is full")
	}
	refusals()
	c.stillThere(sh)
	c.server.end(t, syscall.SIGKILL)
	c.startServe()
	c.stillThere(sh)
	refusals()

	// Checkpoints can still be listed and deleted, which makes room.
	used := must(checkpoints.List(bounded(t), "", 9))(t).Used
	check(t, checkpoints.Remove(bounded(t), large.ID))
	if left := must(checkpoints.List(bounded(t), "", 9))(t).Used; used < 10<<20 || left > 1<<20 {
		t.Errorf("they took %d bytes, and now take %d", used, left)
	}
	must(checkpoints.Restore(bounded(t), kept.ID))(t)

	free()
	must(files.Write(bounded(t), "file", first.Version, strings.NewReader("new")))(t)
	must(c.api.NewAPIToken(bounded(t), protocol.NewAPIToken{Name: "granted"}))(t)
	c.enterSession(must(c.another())(t).ID).sh("grep -q new file")
	c.stillThere(sh)
	c.awaitOnlyOwnedContainers()
	c.line("receipts", "verify")
}
