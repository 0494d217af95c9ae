package session

import (
	"context"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// spareDelay lets a session reach its prompt before the next one's sandbox takes the processor.
	spareDelay = 500 * time.Millisecond
	spareLife  = 24 * time.Hour
	// spareTimeout is how long a session waits for one that is still starting.
	spareTimeout = 5 * time.Second
)

// spare is a sandbox that waits for its project's next session. Nothing is asked of its guest
// meanwhile, so it has run no code of the user's. It is not stored: to the next server it is an orphan.
type spare struct {
	project store.Project
	memory  int64
	// ctx ends when it is no longer wanted.
	ctx    context.Context
	cancel context.CancelFunc
	// offer hands it over, once. Begun is closed when its container is on the way, and done once
	// that has been taken or removed.
	offer       chan linked
	begun, done chan struct{}
}

// linked is a container whose guest has answered.
type linked struct {
	sandbox.Container
	id   string
	link *link.Link
	key  []byte
}

// wantSpare has one made, in place of the project's last. The oldest makes way for it.
func (sup *Supervisor) wantSpare(p store.Project, memory int64) {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	room := min(sup.Limits.Spares, sup.MaxContainers-len(sup.slots))
	if room <= 0 || sup.closed || sup.draining {
		return
	}
	var before []*spare
	others := 0
	for _, old := range slices.Backward(sup.spares) {
		if old.project.ID == p.ID && old.memory == memory && old.ctx.Err() == nil {
			return
		} else if others++; old.project.ID == p.ID || others >= room {
			before = append(before, old)
		}
	}
	ctx, cancel := context.WithTimeout(sup.ctx, spareLife)
	sp := &spare{project: p, memory: memory, ctx: ctx, cancel: cancel, offer: make(chan linked), begun: make(chan struct{}), done: make(chan struct{})}
	sup.spares = append(sup.spares, sp)
	sup.tasks.Go(func() {
		dropSpares(before)
		if err := sup.keepSpare(sp); err != nil && ctx.Err() == nil && sup.Projects.CheckCurrent(p) == nil {
			sup.Log.Warn("a spare sandbox did not start", "project", p.ID, "error", err)
		}
		cancel()
		sup.mu.Lock()
		defer sup.mu.Unlock()
		sup.spares = slices.DeleteFunc(sup.spares, func(other *spare) bool { return other == sp })
		close(sp.done)
	})
}

// keepSpare returns once it has been taken or removed.
func (sup *Supervisor) keepSpare(sp *spare) error {
	select {
	case <-time.After(spareDelay):
		close(sp.begun)
	case <-sp.ctx.Done():
		return nil
	}
	if err := sup.Projects.Check(sp.project); err != nil {
		return err
	}
	// A server that stops must not leave a container half made.
	starting, cancel := context.WithTimeout(context.WithoutCancel(sp.ctx), launchTimeout)
	defer cancel()
	made := linked{id: ids.New()}
	var err error
	if made.Container, err = sup.create(starting, sandbox.Request{ID: made.id, ProjectID: sp.project.ID, Workspace: sp.project.Path, Memory: sp.memory}); err != nil {
		return err
	}
	err = sup.Receipts.Record(sp.receipt(made.Container, "container.spare", audit.Allow, "it is kept ready for the project's next session"))
	if err == nil {
		defer context.AfterFunc(sp.ctx, cancel)()
		made.link, made.key, err = sup.startAndLink(starting, made.Container)
	}
	if err == nil {
		select {
		case sp.offer <- made:
			return nil
		case <-made.link.Done():
		case <-sp.ctx.Done():
		}
		_ = made.link.Close()
	}
	sup.discardSpare(starting, sp, made.Container, "the spare was not used")
	return err
}

// discardSpare leaves the receipt of one that cannot be removed to the patrol.
func (sup *Supervisor) discardSpare(ctx context.Context, sp *spare, c sandbox.Container, reason string) {
	if sup.discard(ctx, c) {
		sup.Receipts.Note(sp.receipt(c, "container.remove", audit.Event, reason))
	}
}

func (sp *spare) receipt(c sandbox.Container, action, verdict, reason string) protocol.Receipt {
	return protocol.Receipt{
		User: sp.project.User, Action: action, Verdict: verdict, Reason: reason,
		Detail: map[string]string{"container": c.ID, "project": sp.project.ID},
	}
}

// takeSpare returns the project's, if that has begun and is just what would be made now. If not,
// it sees that no spare stands in the way of a new sandbox.
func (sup *Supervisor) takeSpare(ctx context.Context, p store.Project, memory int64) (made linked, taken bool) {
	for _, sp := range sup.sparesOf(p.ID) {
		if sp.memory != memory || !ended(sp.begun) || sp.ctx.Err() != nil {
			continue
		}
		select {
		case made = <-sp.offer:
			<-sp.done
			if current, _ := sup.Runtime.Current(ctx, made.ID); current && made.link.Hello().Writable {
				return made, true
			}
			_ = made.link.Close()
			sup.discardSpare(ctx, sp, made.Container, "the spare was not known to be like a new sandbox")
		case <-sp.done:
		case <-time.After(spareTimeout):
			sp.cancel()
		}
	}
	sup.mu.Lock()
	excess := slices.Clone(sup.spares[:max(0, len(sup.spares)-max(0, sup.MaxContainers-len(sup.slots)))])
	// Under the lock, so that no session whose slot was not counted here can take one of them.
	for _, sp := range excess {
		sp.cancel()
	}
	sup.mu.Unlock()
	dropSpares(excess)
	return linked{}, false
}

// sparesOf lists a project's, or with "" all.
func (sup *Supervisor) sparesOf(project string) []*spare {
	sup.mu.Lock()
	defer sup.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(sup.spares), func(sp *spare) bool { return project != "" && sp.project.ID != project })
}

// dropSpares returns once they are gone.
func dropSpares(spares []*spare) {
	for _, sp := range spares {
		sp.cancel()
	}
	for _, sp := range spares {
		<-sp.done
	}
}
