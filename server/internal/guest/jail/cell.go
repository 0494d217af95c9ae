//go:build linux

package jail

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/seccomp"
	"github.com/carrel-dev/carrel/server/internal/link"
)

// plan is all that a cell depends on.
type plan struct {
	programs []*program
	// access is none, read or write.
	access, workspace, roots string
}

func (p plan) equal(other plan) bool {
	return p.access == other.access && slices.Equal(p.programs, other.programs)
}

// cell is an empty home, and a jailed thread that forks one tool and then ends. Landlock and
// seccomp both bind one thread and its children, so no second program is needed to apply them.
type cell struct {
	plan
	// listener takes the filter's questions. It is -1 if there is none.
	listener          int
	enforced, lacking []string
	// order is what the thread runs before it ends.
	order chan func()
}

func (p plan) build() (*cell, error) {
	if err := os.Mkdir(link.JailHome, 0o700); err != nil {
		return nil, fmt.Errorf("making the tool's home: %w", err)
	}
	c, ready := &cell{plan: p, enforced: []string{"sha256"}, order: make(chan func(), 1)}, make(chan struct{})
	onSpareThread(func() {
		c.confine()
		close(ready)
		(<-c.order)()
	})
	<-ready
	return c, nil
}

func (c *cell) confine() {
	note := func(name string, err error) {
		if err == nil {
			c.enforced = append(c.enforced, name)
		} else {
			c.lacking = append(c.lacking, fmt.Sprintf("%s: %v", name, err))
		}
	}
	note(c.landlock())
	listener, guardErr := seccomp.Install(filter(true), unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	var filterErr error
	if c.listener = listener; guardErr != nil {
		_, filterErr = seccomp.Install(filter(false), 0)
	}
	note("seccomp", filterErr)
	note("loader-guard", guardErr)
}

// start uses the cell up. Unless it fails, the listener is then the caller's.
func (c *cell) start(call link.JailedCall, env []string, stdio []uintptr) (pid int, err error) {
	if len(c.lacking) > 0 && !call.Jail.Optional {
		c.abandon()
		return 0, fmt.Errorf("the jail cannot be enforced here (%s), so the tool was not run. It needs Linux 5.13 with Landlock on, and not gVisor; or the operator's tools.jail: optional", strings.Join(c.lacking, "; "))
	}
	attr, forked := &syscall.ProcAttr{Dir: c.workspace, Env: env, Files: stdio, Sys: &syscall.SysProcAttr{Setsid: true}}, make(chan struct{})
	if c.access == "none" {
		attr.Dir = link.JailHome
	}
	c.order <- func() {
		defer close(forked)
		pid, err = syscall.ForkExec(c.programs[0].path, call.Argv, attr)
	}
	if <-forked; err != nil {
		c.closeListener()
		return 0, fmt.Errorf("starting %s: %w", call.Argv[0], err)
	}
	return pid, nil
}

// abandon ends a cell that will not be started. It leaves the home.
func (c *cell) abandon() {
	c.order <- func() {}
	c.closeListener()
}

func (c *cell) closeListener() {
	if c.listener >= 0 {
		_ = unix.Close(c.listener)
	}
}

// onSpareThread starts work on a thread that ends with it. The main thread cannot end, so it is passed over.
func onSpareThread(work func()) {
	placed := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			close(placed)
			work()
			return
		}
		defer runtime.UnlockOSThread()
		onSpareThread(work)
		close(placed)
	}()
	<-placed
}
