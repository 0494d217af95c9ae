package checkpoint

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

// How long a guest has to list the programs that are writing, and to end them.
const (
	listTimeout = 5 * time.Second
	endTimeout  = 15 * time.Second
)

// writers lists the programs that have a project's files open for writing, according to the guests. If a restore replaced
// such a file, the program would keep writing to the unlinked file, and those writes would be lost.
type writers struct {
	links  map[string]*link.Link
	byPath map[string][]protocol.Program
	// unanswered lists the sessions whose guests are paused, did not answer, or are too old to be asked.
	unanswered []string
}

func (s *Service) listWriters(ctx context.Context, project string) *writers {
	w := &writers{links: s.Sandboxes.Links(project), byPath: map[string][]protocol.Program{}}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for session, l := range w.links {
		asking.Go(func() {
			var list link.Writers
			var err error = guestclient.ErrNoAnswer
			if l != nil {
				list, err = guestclient.Call(ctx, guestclient.On(l), link.ListWriters{}, listTimeout)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				w.unanswered = append(w.unanswered, session)
				return
			}
			for _, writer := range list.Writers {
				for _, path := range writer.Paths {
					program := protocol.Program{Session: session, PID: writer.PID, Command: writer.Command, Path: path}
					w.byPath[path] = append(w.byPath[path], program)
				}
			}
		})
	}
	asking.Wait()
	slices.Sort(w.unanswered)
	return w
}

// scope selects the files that are open for writing.
func (w *writers) scope() scope {
	open := scope{}
	for path := range w.byPath {
		if names, err := splitPath(path); err == nil && len(names) > 0 {
			open = open.with(names)
		}
	}
	return open
}

// programsFor returns the programs that are writing to some files, each program once. The guests have reported the named
// files. The kernel has reported the others, whose writers may be on the host or in a session that did not answer.
func (w *writers) programsFor(named, others []string) (programs []protocol.Program) {
	seen := map[protocol.Program]bool{}
	add := func(p protocol.Program) {
		if key := (protocol.Program{Session: p.Session, PID: p.PID}); !seen[key] {
			seen[key], programs = true, append(programs, p)
		}
	}
	for _, path := range named {
		for _, p := range w.byPath[path] {
			add(p)
		}
	}
	for _, path := range others {
		if w.byPath[path] != nil {
			continue
		}
		if len(w.unanswered) == 0 {
			add(protocol.Program{Path: path})
		}
		for _, session := range w.unanswered {
			add(protocol.Program{Session: session, Path: path})
		}
	}
	return programs
}

// endWriters ends programs. If a session's guest did not answer, it stops the whole session.
func (s *Service) endWriters(ctx context.Context, w *writers, programs []protocol.Program) (err error) {
	pids := map[string][]int{}
	for _, p := range programs {
		pids[p.Session] = append(pids[p.Session], p.PID)
	}
	for _, session := range slices.Sorted(maps.Keys(pids)) {
		if slices.Contains(w.unanswered, session) {
			err = errors.Join(err, s.Sandboxes.StopSession(ctx, session, "a restore had to end its programs"))
		} else {
			err = errors.Join(err, guestclient.On(w.links[session]).Do(ctx, link.EndWriters{PIDs: pids[session]}, endTimeout))
		}
	}
	return err
}

// isUnattributed reports whether a program belongs to no known session, so that Carrel cannot end it.
func isUnattributed(p protocol.Program) bool { return p.Session == "" }

// errWriting returns the refusal that names the first few programs, followed by the advice.
func errWriting(programs []protocol.Program, advice string) error {
	var names []string
	for _, p := range programs[:min(len(programs), 3)] {
		names = append(names, p.Describe())
	}
	if len(programs) > len(names) {
		names = append(names, "and so are others")
	}
	return protocol.Errorf(protocol.CodeConflict, "no file was changed, because %s. %s", strings.Join(names, "; "), advice)
}
