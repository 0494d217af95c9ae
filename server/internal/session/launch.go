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

	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/ids"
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
	door := s.sup.door(s.Project.ID)
	door.RLock()
	defer door.RUnlock()
	if err := s.sup.Warden.Admit(s.sup.ctx, s.Project); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.sup.ctx, launchTimeout)
	defer cancel()
	s.mu.Lock()
	req := sandbox.Request{ID: ids.New(), ProjectID: s.Project.ID, Workspace: s.Project.Path, Memory: s.memory()}
	s.mu.Unlock()
	container, err := s.sup.create(ctx, req)
	if err != nil {
		return err
	}
	b := s.newBox(store.Sandbox{ID: req.ID, Session: s.ID, Container: container.ID, LinkSocket: container.LinkSocket, Memory: req.Memory})
	s.update(func() { s.box = b })
	if err := b.listen(); err != nil {
		return err
	}
	// No container runs without its receipt.
	if err := s.sup.Receipts.Record(b.receipt("container.start", gate.Allow, "the session started")); err != nil {
		return err
	}
	if err := s.sup.Runtime.Start(ctx, container.ID); err != nil {
		return err
	}
	l, err := b.connect(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		why := b.trouble()
		if why == "" && b.socket != "" {
			why = `. If sockets cannot cross a mount on this engine, set "sandbox.link: exec"`
		}
		return fmt.Errorf("its guest did not answer within %s%s", inWords(launchTimeout), why)
	} else if err != nil {
		return err
	}
	if !l.Hello().Writable {
		_ = l.Close()
		return unwritable(s.Project.Path, container)
	}
	if s.sup.Egress != nil {
		err := s.sup.Egress.Survey(ctx, l, func() (string, error) {
			state, err := s.sup.Runtime.Inspect(ctx, container.ID)
			return state.Image, err
		})
		if err != nil {
			return errors.Join(err, l.Close())
		}
	}
	w, err := s.watch(b, l)
	if err != nil {
		return fmt.Errorf("its guest did not report: %w", err)
	}
	s.sup.spawn(func() { s.keep(b, w) })
	return nil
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
	s.sup.Receipts.Note(b.receipt("container.remove", gate.Event, reason))
	return forgetErr
}

// shutDown gives the guest a moment to let shells and editors save their state.
func shutDown(b *box, l *link.Link) {
	impatience := time.AfterFunc(shutdownGrace, func() { _ = l.Close() })
	defer impatience.Stop()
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
	}
	return container, err
}

func (sup *Supervisor) disown(container string) {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	delete(sup.owned, container)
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
			Action: "container.remove", Verdict: gate.Event, Reason: "it belonged to no session", Detail: map[string]string{"container": id},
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
