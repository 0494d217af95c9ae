//go:build linux

// Package testenv assembles, for tests, all that stands behind the API: a real
// store, receipt log and supervisor, on in-process guests and a clock that
// moves only when told.
package testenv

import (
	"errors"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/network/egress"
	"github.com/carrel-dev/carrel/server/internal/network/secret"
	"github.com/carrel-dev/carrel/server/internal/project"
	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/sandbox"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/sandbox/sandboxtest"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Env is one installation.
type Env struct {
	Config   config.Config
	Runtime  *sandboxtest.Runtime
	Store    *store.Store
	Receipts *audit.Log
	Projects *project.Registry
	Storage  *Storage
	Gate     *approval.Gate
	Vault    *secret.Vault
	Egress   *egress.Service
	// World is all that egress can reach.
	World *World
	Log   *slog.Logger

	t   *testing.T
	dir string
	now atomic.Int64
}

// New returns a Rig with the default settings but no spares, which ends with the test.
func New(t *testing.T) *Env {
	t.Helper()
	dir := t.TempDir()
	r := &Env{t: t, dir: dir, Config: config.Default(func(string) string { return "" }), Runtime: &sandboxtest.Runtime{}, Log: slog.New(slog.DiscardHandler)}
	r.Config.Sessions.Spares = 0
	r.now.Store(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())
	r.Store = Must(store.Open(t.Context(), filepath.Join(dir, "carrel.db")))(t)
	t.Cleanup(func() {
		r.Runtime.Close()
		_ = r.Store.Close()
	})
	r.Receipts = Must(audit.Open(t.Context(), r.Store, dir, r.Log, r.Now))(t)
	r.Storage = &Storage{dir: Must(filepath.EvalSymlinks(t.TempDir()))(t)}
	r.Projects = Must(project.Open(t.Context(), r.Store, r.Rules(), r.Now))(t)
	r.World = &World{}
	r.Gate = Must(approval.New(t.Context(), approval.Options{
		Store: r.Store, Receipts: r.Receipts, Kinds: maps.Clone(egress.Kinds), Wait: time.Minute, Log: r.Log, Now: r.Now,
	}))(t)
	r.Vault = Must(secret.Open(t.Context(), r.Store, dir, nil, r.Now))(t)
	r.Egress = Must(egress.New(t.Context(), egress.Options{
		Gate: r.Gate, Vault: r.Vault, Receipts: r.Receipts, Store: r.Store, Network: r.World, Log: r.Log, Now: r.Now,
	}))(t)
	t.Cleanup(r.Egress.Close)
	return r
}

// NewLauncher returns a launcher and the workspaces that use it, as a new server has. They end with the test.
func (r *Env) NewLauncher(runtime sandbox.Runtime) (*sandbox.Launcher, *workspace.Service) {
	launcher := sandbox.NewLauncher(sandbox.Options{
		Runtime: runtime, Settings: r.Config.Sandbox, CheckProject: r.Projects.Check, Receipts: r.Receipts, Log: r.Log, Now: r.Now,
	})
	r.t.Cleanup(launcher.Close)
	return launcher, workspace.New(r.Storage, launcher)
}

// Containers lists the runtime's containers.
func (r *Env) Containers() []string { return Must(r.Runtime.List(r.t.Context()))(r.t) }

// Rules are those of "carrel up", with nothing protected.
func (r *Env) Rules() project.Rules {
	return project.Rules{
		Admit: project.Resolve, Identify: spec.Identify, Beside: project.Siblings,
		Workspaces: r.Storage, Operator: "local",
	}
}

// Now is the rig's time.
func (r *Env) Now() time.Time { return time.Unix(0, r.now.Load()) }

// Advance moves the clock on.
func (r *Env) Advance(d time.Duration) { r.now.Add(int64(d)) }

// Project gives a user a new folder as a project.
func (r *Env) Project(user string) store.Project {
	r.t.Helper()
	p, _, err := r.Projects.Add(r.t.Context(), user, protocol.NewProject{Path: r.t.TempDir()})
	Check(r.t, err)
	return p
}

// NewCaller gives a project a session, which has no sandbox.
func (r *Env) NewCaller(p store.Project) identity.Caller {
	r.t.Helper()
	id := ids.New()
	Check(r.t, r.Store.SaveSession(r.t.Context(), store.Session{ID: id, Project: p.ID}))
	return identity.Caller{Project: p, Session: id}
}

// Count adds up the receipts of one action and verdict, folded ones included.
func (r *Env) Count(action, verdict string) (n int64) {
	r.t.Helper()
	r.Receipts.Flush()
	for _, receipt := range Must(r.Receipts.List(r.t.Context(), "", math.MaxInt64, 10_000))(r.t) {
		if receipt.Action == action && receipt.Verdict == verdict {
			n += receipt.Count
		}
	}
	return n
}

// BreakReceipts makes each later receipt fail to be written.
func (r *Env) BreakReceipts() {
	Check(r.t, os.Mkdir(filepath.Join(r.dir, audit.ChainFile+".next"), 0o700))
}

// Check ends the test on an error.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must is used as Must(f())(t).
func Must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		Check(t, err)
		return v
	}
}

// Refused ends the test unless err is a refusal with this code.
func Refused(t *testing.T, err error, code protocol.Code) *protocol.Error {
	t.Helper()
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok || refusal.Code != code {
		t.Fatalf("got %#v, want a refusal with the code %s", err, code)
	}
	return refusal
}

// Eventually waits until ready reports true.
func Eventually(t *testing.T, what string, ready func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !ready(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
