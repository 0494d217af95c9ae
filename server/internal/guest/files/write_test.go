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

// onEachDisk also runs a test as on NFS, whose rename refuses flags, and as on
// Docker Desktop's shared folders, where it ignores them.
func onEachDisk(t *testing.T, script string, test func(p project)) {
	t.Run("local", func(t *testing.T) { test(newProject(t, script)) })
	for name, refuses := range map[string]bool{"flags refused": true, "flags ignored": false} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, script)
			p.rename = func(fromDir int, from string, toDir int, to string, flags uint) error {
				if flags != 0 && refuses {
					return unix.EINVAL
				}
				return unix.Renameat(fromDir, from, toDir, to)
			}
			test(p)
		})
	}
}

// aroundRenames calls race just before and just after each rename that moves the file "a".
func (p project) aroundRenames(race func(done bool)) {
	rename := p.rename
	refused := unsupported(rename(-1, "a", -1, "b", unix.RENAME_EXCHANGE))
	p.rename = func(fromDir int, from string, toDir int, to string, flags uint) error {
		if (from == "a" || to == "a") && (flags == 0 || !refused) {
			race(false)
			defer race(true)
		}
		return rename(fromDir, from, toDir, to, flags)
	}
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
	for _, script := range []string{"echo agent >a", "echo agent >new; mv new a"} {
		onEachDisk(t, "echo one >a", func(p project) {
			agent := sync.OnceFunc(func() { p.sh(script) })
			p.aroundRenames(func(bool) { agent() })
			p.refused(p.write("a", p.version("a"), "mine"), protocol.CodeChanged, "has changed")
			p.prints("ls -A; cat a", "a agent")
		})
	}
}

func TestTwoWritesDuringASaveAreBothKept(t *testing.T) {
	onEachDisk(t, "echo one >a", func(p project) {
		writes := []string{"echo first >a", "echo second >a"}
		p.aroundRenames(func(done bool) {
			if !done && len(writes) > 0 {
				p.sh(writes[0])
				writes = writes[1:]
			}
		})
		p.refused(p.write("a", p.version("a"), "mine"), protocol.CodeChanged, "kept beside it")
		p.prints("cat a carrel-conflict-* | sort", "first second")
	})
}

func TestALineAppendedInTheMiddleOfASaveLosesNothing(t *testing.T) {
	onEachDisk(t, "echo one >a", func(p project) {
		agent := sync.OnceFunc(func() { p.sh("echo agent >>a") })
		p.aroundRenames(func(done bool) {
			if done {
				agent()
			}
		})
		if err := p.write("a", p.version("a"), "mine\n"); err == nil {
			p.prints("ls -A; cat a", "a mine agent")
		} else {
			p.refused(err, protocol.CodeChanged, "kept beside it")
			p.prints("cat carrel-conflict-* a", "one agent")
		}
	})
}

func TestAMoveReplacesNothing(t *testing.T) {
	onEachDisk(t, "echo 1 >a; echo 2 >b; mkdir d", func(p project) {
		p.refused(p.Move("a", "b"), protocol.CodeExists, "exists")
		p.check(p.Move("a", "d/c"))
		p.check(p.Move("d", "e/"))
		p.prints("ls -A . e; cat b e/c", ".: b e e: c 2 1")
	})
}

func TestAPathThatEndsInASlashNeverBecomesAFile(t *testing.T) {
	p := newProject(t, "touch a")
	for _, path := range []string{"stuff/", "more/stuff/."} {
		p.refused(p.Move("a", path), protocol.CodeInvalid, "slash")
		p.refused(p.write(path, protocol.ExpectAnything, "x"), protocol.CodeInvalid, "slash")
	}
	p.prints("ls -A", "a")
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
		saves.Wait()
		if wins.Load() != 1 {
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
	var info protocol.FileInfo
	var size byteCounter
	err = p.Read("huge", func(head protocol.FileInfo) error {
		info = head
		return nil
	}, &size)
	if size != 17<<20 || info.Version != "" {
		t.Errorf("got %d bytes as %+v, %v", size, info, err)
	}
}

// byteCounter counts what is written to it, and discards it.
type byteCounter int

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}
