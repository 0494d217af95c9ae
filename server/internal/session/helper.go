package session

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/base/unixsock"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	surveyTimeout = 10 * time.Minute
	// helperMemory holds the listing of the largest folder that a checkpoint takes.
	helperMemory = 256 << 20
)

// Survey deletes a path of the project, unless that is empty, and then measures it.
// Both are done in a helper, so they work while its sandboxes are paused or stopped.
func (sup *Supervisor) Survey(ctx context.Context, p store.Project, purge, folder string) (m link.Measured, err error) {
	err = sup.withHelper(ctx, p, "a project was measured", func(l *link.Link) error {
		if purge != "" {
			if err := guestclient.For(ctx, l, link.DeletePath{Path: purge}, surveyTimeout, nil); err != nil {
				return err
			}
		}
		return guestclient.For(ctx, l, link.Measure{Path: folder}, surveyTimeout, &m)
	})
	return m, err
}

// withHelper runs work on the link to a new container that has the project's folders, and
// runs no code of the user's.
func (sup *Supervisor) withHelper(ctx context.Context, p store.Project, purpose string, work func(*link.Link) error) error {
	if err := sup.Projects.Check(p); err != nil {
		return err
	}
	// A caller that hangs up must not leave a container half made.
	starting, cancel := context.WithTimeout(context.WithoutCancel(ctx), launchTimeout)
	defer cancel()
	container, err := sup.create(starting, sandbox.Request{Role: spec.Helper, ID: ids.New(), ProjectID: p.ID, Workspace: p.Path, Memory: min(helperMemory, max(int64(sup.Sandbox.MaxMemory), minMemory))})
	if err != nil {
		return helperFailure(err)
	}
	defer sup.discard(ctx, container)
	// Unlike a sandbox it runs with no receipt on disk, since it is what frees a full one.
	sup.Receipts.Fold(protocol.Receipt{
		User: p.User, Action: "container.helper", Verdict: audit.Event, Reason: purpose, Detail: map[string]string{"project": p.ID},
	})
	defer context.AfterFunc(ctx, cancel)()
	l, _, err := sup.startAndLink(starting, container)
	if err != nil {
		return helperFailure(err)
	}
	defer l.Close()
	return work(l)
}

// discard removes a container that no session has, even if ctx has ended.
func (sup *Supervisor) discard(ctx context.Context, container sandbox.Container) (removed bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), engineTimeout)
	defer cancel()
	defer sup.disown(container.ID)
	return sup.Runtime.Remove(ctx, container.ID) == nil // Otherwise it is an orphan, which the patrol takes.
}

func helperFailure(err error) error {
	return protocol.Errorf(protocol.CodeUnavailable, "the helper container did not start: %v", err)
}

func (sup *Supervisor) startAndLink(ctx context.Context, container sandbox.Container) (l *link.Link, key []byte, err error) {
	connect := func() (net.Conn, error) { return sup.Runtime.Relay(ctx, container.ID) }
	if container.LinkSocket != "" {
		listener, err := unixsock.Listen(container.LinkSocket, 0o666)
		if err != nil {
			return nil, nil, err
		}
		defer listener.Close()
		defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
		connect = listener.Accept
	}
	if err := sup.start(ctx, container.ID); err != nil {
		return nil, nil, err
	}
	conn, err := connect()
	if err != nil {
		return nil, nil, errors.Join(ctx.Err(), err)
	}
	// Nothing else runs there yet that could pose as the guest.
	l, err = link.Accept(conn, nil, func(given []byte) error {
		key = given
		return nil
	})
	return l, key, err
}

// heldTimeout is how long a sandbox has to say what its programs hold.
const heldTimeout = 2 * time.Second

// Held returns how much is in the project's deleted files that programs have open. It is
// the guests' word, and for one that does not answer its last.
func (sup *Supervisor) Held(ctx context.Context, project string) (size int64) {
	ctx, cancel := context.WithTimeout(ctx, heldTimeout)
	defer cancel()
	for s, b := range sup.boxes(project) {
		var held link.OpenDeleted
		if l := s.View().Link; l != nil && !b.frozen.Load() && slices.Contains(l.Hello().Capabilities, link.CapOpenDeleted) && guestclient.For(ctx, l, link.MeasureOpenDeleted{}, heldTimeout, &held) == nil {
			b.held.Store(held.Size)
		}
		size += b.held.Load()
	}
	return size
}

// cpuTimeout is how long it may take to learn how busy a project has been.
const cpuTimeout = 1500 * time.Millisecond

// CPUTime returns the processor time of the project's sandboxes. It is the guests' word where
// they can give it, since the engine can take a second.
func (sup *Supervisor) CPUTime(ctx context.Context, project string) (total time.Duration, known bool) {
	ctx, cancel := context.WithTimeout(ctx, cpuTimeout)
	defer cancel()
	for s, b := range sup.boxes(project) {
		var cpu link.CPUTime
		l := s.View().Link
		if l != nil && slices.Contains(l.Hello().Capabilities, link.CapCPU) && guestclient.For(ctx, l, link.ReadCPUTime{}, cpuTimeout, &cpu) == nil {
			total += time.Duration(cpu.Total)
		} else if used, err := sup.Runtime.CPUTime(ctx, b.container); err == nil {
			total += used
		} else {
			return 0, false
		}
	}
	return total, true
}
