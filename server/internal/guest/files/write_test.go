//go:build linux

package files

import (
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/protocol"
)

// onEachDisk also runs a test as on NFS, whose rename takes no flags.
func onEachDisk(t *testing.T, script string, test func(p project)) {
	t.Run("local", func(t *testing.T) { test(newProject(t, script)) })
	t.Run("plain rename", func(t *testing.T) {
		p := newProject(t, script)
		p.rename = func(fromDir int, from string, toDir int, to string, flags uint) error {
			if flags != 0 {
				return unix.EINVAL
			}
			return unix.Renameat(fromDir, from, toDir, to)
		}
		test(p)
	})
}

func TestASaveKeepsTheModeAndTheSymlink(t *testing.T) {
	onEachDisk(t, "mkdir d; echo old >d/run; chmod 751 d/run; ln -s d/run link", func(p project) {
		p.check(p.write("link", p.version("link"), "new"))
		p.prints("readlink link; stat -c %a d/run; ls -A d; cat d/run", "d/run 751 run new")
	})
}

func TestASaveOverwritesNothingThatItHasNotSeen(t *testing.T) {
	onEachDisk(t, "echo one >a; cp -p a then; echo x >locked; chmod 444 locked; ln -s nowhere broken", func(p project) {
		version := p.version("a")
		p.sh("echo two >a; touch -r then a")
		p.refused(p.write("a", version, "mine"), protocol.CodeChanged, "has changed")
		p.refused(p.write("a", protocol.ExpectAbsent, "mine"), protocol.CodeExists, "exists")
		p.refused(p.write("broken", protocol.ExpectAbsent, "mine"), protocol.CodeExists, "exists")
		p.refused(p.write("locked", protocol.ExpectAnything, "mine"), protocol.CodeForbidden, "read-only")
		p.refused(p.write("gone/a", version, "mine"), protocol.CodeChanged, "deleted")
		p.prints("ls -A; cat a locked", "a broken locked then two x")
	})
}

func TestAWriteAtTheLastInstantIsPutBack(t *testing.T) {
	p := newProject(t, "echo one >a")
	agent := sync.OnceFunc(func() { p.sh("echo agent >a") })
	p.rename = func(fromDir int, from string, toDir int, to string, flags uint) error {
		agent()
		return unix.Renameat2(fromDir, from, toDir, to, flags)
	}
	p.refused(p.write("a", p.version("a"), "mine"), protocol.CodeChanged, "has changed")
	p.prints("ls -A; cat a", "a agent")
}

func TestTwoWritesDuringASaveAreBothKept(t *testing.T) {
	p := newProject(t, "echo one >a")
	writes := []string{"echo first >a", "echo second >a", ""}
	p.rename = func(fromDir int, from string, toDir int, to string, flags uint) error {
		p.sh(writes[0])
		writes = writes[1:]
		return unix.Renameat2(fromDir, from, toDir, to, flags)
	}
	p.refused(p.write("a", p.version("a"), "mine"), protocol.CodeChanged, "kept beside it")
	p.prints("cat a carrel-conflict-*", "first second")
}

func TestOfSavesFromOneVersionOnlyOneWins(t *testing.T) {
	onEachDisk(t, "echo one >a", func(p project) {
		version := p.version("a")
		var wins atomic.Int32
		var saves sync.WaitGroup
		for i := range 16 {
			saves.Go(func() {
				if p.write("a", version, strings.Repeat("x", i)) == nil {
					wins.Add(1)
				}
			})
		}
		if saves.Wait(); wins.Load() != 1 {
			p.t.Errorf("%d saves succeeded", wins.Load())
		}
	})
}

func TestAnUploadThatBreaksOffChangesNothing(t *testing.T) {
	p := newProject(t, "echo old >a")
	cut := io.MultiReader(strings.NewReader(strings.Repeat("x", 3*chunkSize)), iotest.ErrReader(io.ErrUnexpectedEOF))
	p.refused(errOf(p.Write("a", protocol.ExpectAnything, cut)), protocol.CodeUnavailable, "unexpected EOF")
	p.prints("ls -A; cat a", "a old")
}

func TestAReadNeverPairsAVersionWithOtherBytes(t *testing.T) {
	p := newProject(t, "head -c 1000000 /dev/zero >a; truncate -s 17M huge")
	err := p.Read("a", func(protocol.FileInfo) error {
		p.sh("printf x 1<>a")
		return nil
	}, io.Discard)
	p.refused(err, protocol.CodeConflict, "changed while")
	if content, info, err := p.read("huge"); len(content) != 17<<20 || info.Version != "" {
		t.Errorf("got %d bytes as %+v, %v", len(content), info, err)
	}
}
