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

// jailSpec is everything that the setup of a jailedThread depends on.
type jailSpec struct {
	programs []*program
	// access is none, read or write.
	access, workspace, roots string
}

func (p jailSpec) equal(other jailSpec) bool {
	return p.access == other.access && slices.Equal(p.programs, other.programs)
}

// jailedThread is an empty home folder and a confined thread, which forks one tool and then exits.
// Landlock and seccomp both bind one thread and its children, so no second program is needed to apply them.
type jailedThread struct {
	jailSpec
	// listener receives the filter's seccomp notifications. It is -1 if there is none.
	listener int
	// enforced and lacking name the protections that could and could not be applied.
	enforced, lacking []string
	// job receives the one function that the thread runs before it exits.
	job chan func()
}

func (p jailSpec) build() (*jailedThread, error) {
	if err := os.Mkdir(link.JailHome, 0o700); err != nil {
		return nil, fmt.Errorf("making the tool's home: %w", err)
	}
	c := &jailedThread{jailSpec: p, enforced: []string{"sha256"}, job: make(chan func(), 1)}
	ready := make(chan struct{})
	onDisposableThread(func() {
		c.confine()
		close(ready)
		(<-c.job)()
	})
	<-ready
	return c, nil
}

func (c *jailedThread) confine() {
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
	c.listener = listener
	if guardErr != nil {
		_, filterErr = seccomp.Install(filter(false), 0)
	}
	note("seccomp", filterErr)
	note("loader-guard", guardErr)
}

// start forks the tool, and can be called only once. If it succeeds, the caller must close c.listener.
func (c *jailedThread) start(call link.JailedCall, env []string, stdio []uintptr) (pid int, err error) {
	if len(c.lacking) > 0 && !call.Jail.Optional {
		c.abandon()
		return 0, fmt.Errorf("the jail cannot be enforced here (%s), so the tool was not run. "+
			"It needs Linux 5.13 with Landlock on, and not gVisor; or the operator's tools.jail: optional", strings.Join(c.lacking, "; "))
	}
	attr := &syscall.ProcAttr{Dir: c.workspace, Env: env, Files: stdio, Sys: &syscall.SysProcAttr{Setsid: true}}
	if c.access == "none" {
		attr.Dir = link.JailHome
	}
	forked := make(chan struct{})
	c.job <- func() {
		defer close(forked)
		pid, err = syscall.ForkExec(c.programs[0].path, call.Argv, attr)
	}
	<-forked
	if err != nil {
		c.closeListener()
		return 0, fmt.Errorf("starting %s: %w", call.Argv[0], err)
	}
	return pid, nil
}

// abandon ends the thread without starting a tool. It does not remove the home folder.
func (c *jailedThread) abandon() {
	c.job <- func() {}
	c.closeListener()
}

func (c *jailedThread) closeListener() {
	if c.listener >= 0 {
		_ = unix.Close(c.listener)
	}
}

// onDisposableThread starts work on an OS thread that exits when work returns. It avoids the main thread, which cannot exit.
func onDisposableThread(work func()) {
	started := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			close(started)
			work()
			return
		}
		defer runtime.UnlockOSThread()
		onDisposableThread(work)
		close(started)
	}()
	<-started
}
