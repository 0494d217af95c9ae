package session

import (
	"maps"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// lastLookTimeout is how long a stop waits for the guest's last report.
const lastLookTimeout = time.Second

// compare warns of each change, since the session's last report, to what tools
// on the host would run. The first report of all comes before any user code
// runs, and only sets the baseline.
func (b *box) compare(report *link.HostExecutables) {
	if report == nil {
		return
	}
	s, digests := b.session, map[string]string{".git/hooks": report.Hooks, ".git/config": report.Config, ".envrc": report.Envrc}
	s.mu.Lock()
	known := s.record.HostRun
	if known != nil && maps.Equal(known.Digests, digests) {
		s.mu.Unlock()
		return
	}
	next := &store.HostRun{Digests: digests}
	var changed []string
	if known != nil {
		changed = slices.DeleteFunc(slices.Sorted(maps.Keys(digests)), func(path string) bool {
			return digests[path] == "" || digests[path] == known.Digests[path] || s.cloning && path == ".git/config"
		})
		next.Warning = widen(known.Warning, changed, s.sup.Now())
	}
	s.record.HostRun = next
	if len(changed) > 0 {
		s.announce()
	}
	s.mu.Unlock()

	for _, path := range changed {
		s.sup.Receipts.Fold(b.receipt("project.warning", audit.Event, path+" changed, and tools on the host may run it"))
	}
	// A path that changes over and over is left for the patrol to store.
	news := slices.DeleteFunc(changed, func(path string) bool { return known.Warning != nil && slices.Contains(known.Warning.Paths, path) })
	if len(news) > 0 {
		s.sup.Log.Warn("read these before you use the project outside Carrel: tools on the host may run them", "project", s.Project.Path, "changed", news)
	}
	if known == nil || len(news) > 0 {
		s.flush()
	}
}

// widen returns the warning with more paths and, to tell the two apart, a later time.
func widen(old *protocol.HostWarning, paths []string, now time.Time) *protocol.HostWarning {
	if len(paths) == 0 {
		return old
	}
	at := now.UTC().Truncate(time.Millisecond)
	if old == nil {
		old = new(protocol.HostWarning)
	} else if !at.After(old.At) {
		at = old.At.Add(time.Millisecond)
	}
	return &protocol.HostWarning{Paths: slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.Paths, paths)))), At: at}
}

// lastLook catches what changed just before a stop, after which the user is
// likely to turn to the host.
func (b *box) lastLook(l *link.Link) {
	stream, err := l.Open(link.Watch{})
	if err != nil {
		return
	}
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(lastLookTimeout))
	if frame, err := stream.Next(); err == nil {
		message, err := schema.Guest(link.FromGuest, frame.Control)
		if status, ok := message.(*link.Status); ok && err == nil {
			b.compare(status.HostExecutables)
		}
	}
}

// Cloning runs the clone that fills a new project. The config that git writes for
// it raises no warning.
func (s *Session) Cloning(clone func() error) error {
	s.update(func() { s.cloning = true })
	defer s.update(func() { s.cloning = false })
	err := clone()
	s.mu.Lock()
	b, l := s.box, s.link
	s.mu.Unlock()
	if b != nil && l != nil {
		b.lastLook(l)
	}
	return err
}

// warning needs s.mu.
func (s *Session) warning() *protocol.HostWarning {
	if s.record.HostRun == nil {
		return nil
	}
	return s.record.HostRun.Warning
}

// DismissWarning withdraws the warning that was given at that time. A later one
// stays, since the user has not seen it.
func (s *Session) DismissWarning(at time.Time) error {
	s.mu.Lock()
	warning := s.warning()
	if warning != nil && warning.At.Equal(at) {
		s.record.HostRun = &store.HostRun{Digests: s.record.HostRun.Digests}
		s.announce()
	}
	s.mu.Unlock()
	switch {
	case warning == nil:
		return nil
	case !warning.At.Equal(at):
		return protocol.Errorf(protocol.CodeChanged, "the files have changed again since that warning: read them again")
	}
	s.sup.Receipts.Fold(s.receipt("project.warning", audit.Allow, "the user dismissed the warning", map[string]string{"project": s.Project.ID}))
	return s.save()
}
