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

// How long a sandbox has to list its writers, and to end them.
const (
	listTimeout = 5 * time.Second
	endTimeout  = 15 * time.Second
)

// writers are the programs that have a project's files open for writing, by their guests' word.
// One whose file is replaced would go on writing to a file with no name.
type writers struct {
	links  map[string]*link.Link
	byPath map[string][]protocol.Program
	// unasked are the sessions that are paused, silent or too old to say.
	unasked []string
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
				w.unasked = append(w.unasked, session)
				return
			}
			for _, writer := range list.Writers {
				for _, path := range writer.Paths {
					w.byPath[path] = append(w.byPath[path], protocol.Program{Session: session, PID: writer.PID, Command: writer.Command, Path: path})
				}
			}
		})
	}
	asking.Wait()
	slices.Sort(w.unasked)
	return w
}

// scope has the files that they hold.
func (w *writers) scope() scope {
	held := scope{}
	for path := range w.byPath {
		if names, err := namesOf(path); err == nil && len(names) > 0 {
			held = held.with(names)
		}
	}
	return held
}

// blame names who has some files open, each program once. The others are files that the
// kernel says are open, which may be in hands that no guest has named.
func (w *writers) blame(named, others []string) (programs []protocol.Program) {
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
		} else if len(w.unasked) == 0 {
			add(protocol.Program{Path: path})
		}
		for _, session := range w.unasked {
			add(protocol.Program{Session: session, Path: path})
		}
	}
	return programs
}

func (s *Service) endWriters(ctx context.Context, w *writers, programs []protocol.Program) (err error) {
	pids := map[string][]int{}
	for _, p := range programs {
		pids[p.Session] = append(pids[p.Session], p.PID)
	}
	for _, session := range slices.Sorted(maps.Keys(pids)) {
		if slices.Contains(w.unasked, session) {
			err = errors.Join(err, s.Sandboxes.StopSession(ctx, session, "a restore had to end its programs"))
		} else {
			err = errors.Join(err, guestclient.On(w.links[session]).Do(ctx, link.EndWriters{PIDs: pids[session]}, endTimeout))
		}
	}
	return err
}

func outOfReach(p protocol.Program) bool { return p.Session == "" }

// errWriting names the first few programs, and then what to do.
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
