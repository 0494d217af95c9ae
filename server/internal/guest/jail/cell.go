//go:build linux

package jail

import (
	"fmt"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/seccomp"
	"github.com/carrel-dev/carrel/server/internal/link"
)

// cell is one call's jail.
type cell struct {
	link.Jail
	programs         []*program
	workspace, roots string
}

// prisoner is a tool that has started.
type prisoner struct {
	pid int
	// listener takes the filter's questions. It is -1 if there is none.
	listener          int
	enforced, lacking []string
}

// start jails a thread, forks the tool from it, and ends the thread. Landlock and seccomp
// both bind one thread and its children, so no second program is needed to apply them.
func (c cell) start(argv, env []string, stdio []uintptr) (p prisoner, err error) {
	dir := c.workspace
	if c.Project == "none" {
		dir = link.JailHome
	}
	onSpareThread(func() {
		if p = c.confine(); len(p.lacking) > 0 && !c.Optional {
			err = fmt.Errorf("the jail cannot be enforced here (%s), so the tool was not run. It needs Linux 5.13 with Landlock on, and not gVisor; or the operator's tools.jail: optional", strings.Join(p.lacking, "; "))
			return
		}
		p.pid, err = syscall.ForkExec(c.programs[0].path, argv, &syscall.ProcAttr{Dir: dir, Env: env, Files: stdio, Sys: &syscall.SysProcAttr{Setsid: true}})
		if err != nil {
			err = fmt.Errorf("starting %s: %w", argv[0], err)
		}
	})
	if err != nil && p.listener >= 0 {
		_ = unix.Close(p.listener)
	}
	return p, err
}

func (c cell) confine() prisoner {
	p := prisoner{listener: -1, enforced: []string{"sha256"}}
	note := func(name string, err error) {
		if err == nil {
			p.enforced = append(p.enforced, name)
		} else {
			p.lacking = append(p.lacking, fmt.Sprintf("%s: %v", name, err))
		}
	}
	note(c.landlock())
	listener, guardErr := seccomp.Install(filter(true), unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	var filterErr error
	if p.listener = listener; guardErr != nil {
		_, filterErr = seccomp.Install(filter(false), 0)
	}
	note("seccomp", filterErr)
	note("loader-guard", guardErr)
	return p
}

// onSpareThread runs work on a thread that ends with it. The main thread cannot end, so it is passed over.
func onSpareThread(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			work()
			return
		}
		defer runtime.UnlockOSThread()
		onSpareThread(work)
	}()
	<-done
}
