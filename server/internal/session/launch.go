package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	launchTimeout = time.Minute
	// engineTimeout bounds each other call to the engine.
	engineTimeout = 20 * time.Second
	// shutdownGrace is how long a guest has to end its processes gently.
	shutdownGrace = 3 * time.Second
)

// launch makes a sandbox and waits until it can be used. After an error the
// caller must discard whatever was made.
func (s *Session) launch() error {
	if err := s.sup.Projects.Check(s.Project); err != nil {
		return err
	}
	if err := s.sup.Warden.Admit(s.sup.ctx, s.Project); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.sup.ctx, launchTimeout)
	defer cancel()
	s.mu.Lock()
	memory := s.memory()
	s.mu.Unlock()
	made, ready := s.sup.takeSpare(ctx, s.Project, memory)
	err := s.occupy(ctx, made, memory)
	if ready && errors.Is(err, errSilentGuest) && ctx.Err() == nil {
		if err = s.discard("the spare ended as it was taken"); err == nil {
			err = s.occupy(ctx, linked{}, memory)
		}
	}
	if err == nil {
		s.sup.wantSpare(s.Project, memory)
	}
	return err
}

var errSilentGuest = errors.New("its guest did not report")

// occupy makes the session run in a spare or, given none, in a new container.
func (s *Session) occupy(ctx context.Context, spare linked, memory int64) error {
	b, l, err := s.newSandbox(ctx, spare, memory)
	if err != nil {
		return err
	}
	if s.sup.Egress != nil {
		err := s.sup.Egress.Survey(ctx, l, func() (string, error) {
			state, err := s.sup.Runtime.Inspect(ctx, b.container)
			return state.Image, err
		})
		if err != nil {
			return errors.Join(err, l.Close())
		}
	}
	w, err := s.watch(b, l)
	if err != nil {
		return fmt.Errorf("%w: %w", errSilentGuest, err)
	}
	s.sup.spawn(func() { s.keep(b, w) })
	return nil
}

func (s *Session) newSandbox(ctx context.Context, made linked, memory int64) (b *box, l *link.Link, err error) {
	ready := made.link != nil
	if !ready {
		made.id = ids.New()
		if made.Container, err = s.sup.create(ctx, sandbox.Request{ID: made.id, ProjectID: s.Project.ID, Workspace: s.Project.Path, Memory: memory}); err != nil {
			return nil, nil, err
		}
	}
	b = s.newBox(store.Sandbox{ID: made.id, Session: s.ID, Container: made.ID, LinkSocket: made.LinkSocket, GuestKey: made.key, Memory: memory})
	s.update(func() { s.box = b })
	if err = b.listen(); err == nil {
		// No code of the user's runs without its receipt.
		err = s.sup.Receipts.Record(b.receipt("container.start", audit.Allow, "the session started"))
	}
	if ready {
		if err == nil {
			err = b.change(func(*store.Sandbox) error { return nil })
		}
		if err != nil {
			_ = made.link.Close()
		}
		return b, made.link, err
	} else if err == nil {
		l, err = b.start(ctx)
	}
	if err == nil && !l.Hello().Writable {
		_ = l.Close()
		err = unwritable(s.Project.Path, made.Container)
	}
	return b, l, err
}

func (b *box) start(ctx context.Context) (*link.Link, error) {
	if err := b.session.sup.start(ctx, b.container); err != nil {
		return nil, err
	}
	l, err := b.connect(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		why := b.trouble()
		if why == "" && b.socket != "" {
			why = `. If sockets cannot cross a mount on this engine, set "sandbox.link: exec"`
		}
		err = fmt.Errorf("its guest did not answer within %s%s", inWords(launchTimeout), why)
	}
	return l, err
}

func unwritable(path string, c sandbox.Container) error {
	quoted := "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	fix := fmt.Sprintf(`Give it the folder with "sudo chown -R %[1]d:%[2]d %[3]s", or keep the owner and share it with "sudo setfacl -R -m u:%[1]d:rwX -m d:u:%[1]d:rwX %[3]s"`,
		c.HostUID, c.HostGID, quoted)
	if info, err := os.Stat(path); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) == c.HostUID {
			fix = fmt.Sprintf(`It owns the folder: run "chmod u+rwx %s", and check that the disk is not read-only`, quoted)
		}
	}
	return protocol.Errorf(protocol.CodeUnwritable, "the sandbox runs as uid %d, which cannot write in %s. Nothing was changed. %s", c.HostUID, quoted, fix)
}

// discard ends and removes the session's sandbox, if it has one.
func (s *Session) discard(reason string) error {
	var b *box
	var l *link.Link
	s.update(func() {
		b, l = s.box, s.link
		s.box, s.link, s.terminals = nil, nil, nil
	})
	if b == nil {
		return nil
	}
	if l != nil && !b.frozen.Load() {
		shutDown(b, l)
	}
	b.close()
	ctx, cancel := context.WithTimeout(s.sup.ctx, engineTimeout)
	defer cancel()
	forgetErr := s.sup.Store.RemoveSandbox(ctx, b.id)
	removeErr := s.sup.Runtime.Remove(ctx, b.container)
	s.sup.disown(b.container)
	if removeErr != nil {
		return protocol.Errorf(protocol.CodeUnavailable, "the container could not be removed yet, and Carrel will keep trying: %v", removeErr)
	}
	s.sup.Receipts.Note(b.receipt("container.remove", audit.Event, reason))
	return forgetErr
}

// shutDown gives the guest a moment to let shells and editors save their state.
func shutDown(b *box, l *link.Link) {
	timer := time.AfterFunc(shutdownGrace, func() { _ = l.Close() })
	defer timer.Stop()
	b.lastLook(l)
	if stream, err := l.Open(link.Shutdown{}); err == nil {
		defer stream.Close()
		<-l.Done()
	}
}

// create makes a container that removeOrphans will leave alone.
func (sup *Supervisor) create(ctx context.Context, req sandbox.Request) (sandbox.Container, error) {
	sup.creating.RLock()
	defer sup.creating.RUnlock()
	container, err := sup.Runtime.Create(ctx, req)
	if err == nil {
		sup.mu.Lock()
		defer sup.mu.Unlock()
		sup.owned[container.ID] = true
		sup.mounted[container.ID] = store.Project{ID: req.ProjectID, Path: req.Workspace}
	}
	return container, err
}

func (sup *Supervisor) disown(container string) {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	delete(sup.owned, container)
	delete(sup.mounted, container)
}

// removeOrphans removes this installation's containers that no session has.
func (sup *Supervisor) removeOrphans() {
	orphans, err := sup.orphans()
	if err != nil && sup.ctx.Err() == nil {
		sup.Log.Warn("cannot look for orphaned containers", "error", err)
	}
	for _, id := range orphans {
		ctx, cancel := context.WithTimeout(sup.ctx, engineTimeout)
		err := sup.Runtime.Remove(ctx, id)
		cancel()
		if err != nil {
			sup.Log.Warn("cannot remove an orphaned container", "container", id, "error", err)
			continue
		}
		sup.Receipts.Note(protocol.Receipt{
			Action: "container.remove", Verdict: audit.Event, Reason: "it belonged to no session", Detail: map[string]string{"container": id},
		})
	}
}

func (sup *Supervisor) orphans() (orphans []string, err error) {
	sup.creating.Lock()
	defer sup.creating.Unlock()
	// Taken before the list, so a container that its session is removing
	// meanwhile is not taken for an orphan.
	sup.mu.Lock()
	owned := maps.Clone(sup.owned)
	sup.mu.Unlock()
	ctx, cancel := context.WithTimeout(sup.ctx, engineTimeout)
	defer cancel()
	containers, err := sup.Runtime.List(ctx)
	return slices.DeleteFunc(containers, func(id string) bool { return owned[id] }), err
}
