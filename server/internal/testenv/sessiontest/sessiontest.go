//go:build linux

// Package sessiontest runs sessions in a testenv.Env.
package sessiontest

import (
	"context"
	"sync"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/project/disk"
	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Server is the part of a server that runs sessions. Its guests are in the test's process.
type Server struct {
	*session.Supervisor
	Workspaces *workspace.Service
	t          *testing.T
	env        *testenv.Env
}

// Open loads the Env's sessions on its Config, as a new server does. The caller subscribes its hooks and calls Start.
func Open(t *testing.T, env *testenv.Env, runtime sandbox.Runtime) *Server {
	t.Helper()
	cfg := env.Config
	launcher, workspaces := env.NewLauncher(runtime)
	supervisor := testenv.Must(session.Open(t.Context(), session.Options{
		Launcher: launcher, Spares: sandbox.NewSpares(launcher, cfg.Sessions.Spares, cfg.Proxy.MaxContainers),
		Store: env.Store, Projects: env.Projects, Workspaces: workspaces, Receipts: env.Receipts,
		Sandbox: cfg.Sandbox, Limits: cfg.Sessions, Log: env.Log, Now: env.Now,
	}))(t)
	t.Cleanup(supervisor.Close)
	return &Server{supervisor, workspaces, t, env}
}

// Run starts a new session on a project.
func (s *Server) Run(p store.Project) *session.Session {
	s.t.Helper()
	return testenv.Must(s.CreateAndStart(session.Request{Project: p}))(s.t)
}

// Await waits until a session is in a state, and returns it as it is then.
func (s *Server) Await(id string, state protocol.State) (now protocol.Session) {
	s.t.Helper()
	testenv.Eventually(s.t, "the session to be "+string(state), func() bool {
		now = s.Find(id).View().Session
		return now.State == state
	})
	return now
}

// WatchDisk subscribes a disk.Enforcer, which runs until stop is called or the test ends. Disks may be nil with no limits.
func (s *Server) WatchDisk(limits config.Disk, disks disk.Disks) (enforcer *disk.Enforcer, stop func()) {
	enforcer = disk.New(disk.Options{
		Limits: limits, Disks: disks, Sandboxes: disk.NewSessions(s.Supervisor, s.Workspaces),
		Coalesce: s.env.Receipts.Coalesce, Log: s.env.Log, Now: s.env.Now,
	})
	s.Subscribe(session.Hooks{Admit: enforcer.Admit})
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { enforcer.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(stop)
	return enforcer, stop
}
