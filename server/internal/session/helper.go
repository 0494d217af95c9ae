package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/ids"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/schema"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/unixsock"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Survey deletes a path of the project, unless that is empty, and then measures it.
// Both are done in a helper, so they work while its sandboxes are paused or stopped.
func (sup *Supervisor) Survey(ctx context.Context, p store.Project, purge, folder string) (m link.Measured, err error) {
	err = sup.withHelper(ctx, p, func(l *link.Link) error {
		if purge != "" {
			if err := ask(ctx, l, link.Purge{Path: purge}, nil); err != nil {
				return err
			}
		}
		return ask(ctx, l, link.Measure{Path: folder}, &m)
	})
	return m, err
}

// withHelper runs work on the link to a new container that has the project's folders, and
// runs no code of the user's.
func (sup *Supervisor) withHelper(ctx context.Context, p store.Project, work func(*link.Link) error) error {
	if err := sup.Projects.Check(p); err != nil {
		return err
	}
	// A caller that hangs up must not leave a container half made.
	starting, cancel := context.WithTimeout(context.WithoutCancel(ctx), launchTimeout)
	defer cancel()
	container, err := sup.create(starting, sandbox.Request{Helper: true, ID: ids.New(), ProjectID: p.ID, Workspace: p.Path, Memory: minMemory})
	if err != nil {
		return helperFailure(err)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), engineTimeout)
		defer cancel()
		_ = sup.Runtime.Remove(ctx, container.ID) // Otherwise it is an orphan, which the patrol takes.
		sup.disown(container.ID)
	}()
	// Unlike a sandbox it runs with no receipt on disk, since it is what frees a full one.
	sup.Receipts.Fold(protocol.Receipt{
		User: p.User, Action: "container.helper", Verdict: gate.Event, Reason: "a project was measured", Detail: map[string]string{"project": p.ID},
	})
	defer context.AfterFunc(ctx, cancel)()
	l, err := sup.linkToHelper(starting, container)
	if err != nil {
		return helperFailure(err)
	}
	defer l.Close()
	return work(l)
}

func helperFailure(err error) error {
	return protocol.Errorf(protocol.CodeUnavailable, "the helper container did not start: %v", err)
}

func (sup *Supervisor) linkToHelper(ctx context.Context, container sandbox.Container) (*link.Link, error) {
	connect := func() (net.Conn, error) { return sup.Runtime.Relay(ctx, container.ID) }
	if container.LinkSocket != "" {
		listener, err := unixsock.Listen(container.LinkSocket, 0o666)
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
		connect = listener.Accept
	}
	if err := sup.Runtime.Start(ctx, container.ID); err != nil {
		return nil, err
	}
	conn, err := connect()
	if err != nil {
		return nil, errors.Join(ctx.Err(), err)
	}
	// Nothing else runs there that could pose as the guest.
	return link.Accept(conn, nil, func([]byte) error { return nil })
}

// heldPatience is how long a sandbox has to say what its programs hold.
const heldPatience = 2 * time.Second

// Held returns how much is in the project's deleted files that programs have open. It is
// the guests' word, and for one that does not answer its last.
func (sup *Supervisor) Held(ctx context.Context, project string) (size int64) {
	ctx, cancel := context.WithTimeout(ctx, heldPatience)
	defer cancel()
	for s, b := range sup.boxes(project) {
		var held link.Held
		if l := s.View().Link; l != nil && !b.frozen.Load() && slices.Contains(l.Hello().Capabilities, link.CapHeld) && ask(ctx, l, link.CountHeld{}, &held) == nil {
			b.held.Store(held.Size)
		}
		size += b.held.Load()
	}
	return size
}

// maxAnswer bounds a result that ask reads.
const maxAnswer = 16 << 20

// ask sends a request, and reads its result into the struct that v points to, if any.
func ask(ctx context.Context, l *link.Link, request protocol.Message, v any) error {
	stream, err := l.Open(request)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	var data []byte
	for len(data) <= maxAnswer {
		frame, err := stream.Next()
		if err != nil {
			return protocol.Errorf(protocol.CodeUnavailable, "the container did not answer: %v", errors.Join(ctx.Err(), err))
		} else if data = append(data, frame.Data...); len(frame.Data) > 0 {
			continue
		}
		message, err := schema.Guest(link.FromGuest, frame.Control)
		if refusal, ok := message.(*protocol.Error); ok && err == nil {
			return refusal
		} else if _, done := message.(*link.Done); done && (v == nil || json.Unmarshal(data, v) == nil && schema.Check(v) == nil) {
			return nil
		}
		break
	}
	return fmt.Errorf("a malformed answer to %s", request.Type())
}
