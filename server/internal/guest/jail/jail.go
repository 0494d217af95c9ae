//go:build linux

// Package jail runs one tool at a time in a worker, under Landlock and a seccomp filter,
// and leaves nothing of it behind.
package jail

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
	"github.com/carrel-dev/carrel/server/internal/link"
)

// Runner must be the only one to start processes in its container, of which it is PID 1.
type Runner struct {
	// Workspace is where the project is, if it is mounted. Roots holds the certificates to trust.
	Workspace, Roots string

	env  atomic.Pointer[[]string]
	mu   sync.Mutex // Held for a whole call.
	pins pins
	// dirty says that something of a call is left, so no other may follow.
	dirty bool
	// next is built after a call, like that call's, so that a second one need not wait for it.
	next *cell
}

// SetEnv sets what is added to the environment of later calls.
func (r *Runner) SetEnv(env []string) { r.env.Store(&env) }

// Run returns an error only if the tool did not start.
func (r *Runner) Run(ctx context.Context, call link.JailedCall) (result link.JailedResult, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case os.Getpid() != 1: // Anywhere else, ending every other process would reach too far.
		return result, errors.New("tools run only under the first process of a worker")
	case r.dirty:
		return result, errors.New("the worker could not clear away an earlier call")
	case len(call.Jail.Programs) == 0 || len(call.Argv) == 0:
		return result, errors.New("the call names no program")
	}
	programs, err := r.pins.open(call.Jail.Programs)
	if err != nil {
		return result, err
	}
	_, result.Jail = call.Jail.Describe()
	result.Binary = programs[0].sha256
	wanted := plan{programs, call.Jail.Project, r.Workspace, r.Roots}
	c, err := r.takeCell(wanted)
	if err != nil {
		return result, err
	}
	err = r.run(ctx, call, c, &result)
	r.dirty = os.RemoveAll(link.JailHome) != nil
	if result.Clean = !r.dirty; result.Clean {
		go r.prepare(wanted)
	}
	return result, err
}

// takeCell needs r.mu.
func (r *Runner) takeCell(wanted plan) (*cell, error) {
	ready := r.next
	if r.next = nil; ready == nil {
		return wanted.build()
	} else if ready.equal(wanted) {
		return ready, nil
	}
	ready.abandon()
	if err := os.Remove(link.JailHome); err != nil {
		return nil, err
	}
	return wanted.build()
}

func (r *Runner) prepare(p plan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil && !r.dirty {
		r.next, _ = p.build() // The next call meets the same failure, and reports it.
	}
}

// furnish makes the links last, so that no file is written through one.
func furnish(call link.JailedCall) (err error) {
	add := func(entries map[string]string, create func(path, value string) error) {
		for name, value := range entries {
			if path := filepath.Join(link.JailHome, name); err == nil {
				err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), create(path, value))
			}
		}
	}
	add(call.Files, func(path, content string) error { return os.WriteFile(path, []byte(content), 0o600) })
	add(call.Links, func(path, target string) error { return os.Symlink(target, path) })
	return err
}

func (r *Runner) environment(call link.JailedCall) []string {
	usual := []string{"HOME=" + link.JailHome, "TMPDIR=" + link.JailHome, "PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8"}
	if added := r.env.Load(); added != nil {
		usual = append(usual, *added...)
	}
	return process.LastOfEach(append(usual, call.Env...))
}

func (r *Runner) run(ctx context.Context, call link.JailedCall, c *cell, result *link.JailedResult) error {
	var streams *streams
	err := furnish(call)
	if err == nil {
		streams, err = openStreams()
	}
	if err != nil {
		c.abandon()
		return fmt.Errorf("preparing the tool's home and pipes: %w", err)
	}
	pid, err := c.start(call, r.environment(call), streams.theirs)
	finish := streams.serve(call.Stdin, call.Jail.OutputBytes)
	if err != nil {
		finish()
		return err
	}
	result.Enforced, result.Lacking = c.enforced, c.lacking
	stopGuarding := guardMappings(c.listener, c.programs)

	ctx, cancel := context.WithTimeout(ctx, time.Duration(call.Jail.TimeoutMS)*time.Millisecond)
	defer cancel()
	killed := make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		killAll()
		close(killed)
	})
	status := await(pid)
	if !spare() {
		<-killed // Or it could strike the next call.
		result.TimedOut = status.Signaled()
	}
	if result.ExitCode = status.ExitStatus(); status.Signaled() {
		result.ExitCode = 128 + int(status.Signal())
	}
	endAll()
	stopGuarding()
	result.Stdout, result.Stderr = finish()
	return nil
}
