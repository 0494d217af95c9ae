// Package egress carries a sandbox's connections to the hosts that the gate
// allows, and adds the secrets that are bound to them. It believes nothing that a
// guest says: a guest can only name a host and a port, as any program inside can.
package egress

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/network/hostname"
	"github.com/carrel-dev/carrel/server/internal/network/packages"
	"github.com/carrel-dev/carrel/server/internal/network/secret"
	"github.com/carrel-dev/carrel/server/internal/network/secret/binding"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Kinds are the requests that this package puts to the gate.
var Kinds = map[string]approval.Kind{
	protocol.AskHost: {Action: "egress", Parse: parseHostRule, Covers: hostname.Covers, Bars: hostname.Bars},
	protocol.AskGit:  {Action: "egress.git", Parse: binding.ParseRepository, Covers: func(rule, request string) bool { return rule == request }},
}

func parseHostRule(text string) (string, error) {
	pattern, err := hostname.Parse(text)
	if err == nil && pattern.Local() {
		err = errors.New(`in a sandbox, localhost is its own: to reach this machine, give a rule in the config another name and "to"`)
	}
	return pattern.String(), err
}

// Options are a Service's settings and collaborators.
type Options struct {
	Gate     *approval.Gate
	Vault    *secret.Vault
	Receipts *audit.Log
	Store    Store
	// Presets names those that are on. Chosen is the operator's own registries.
	Presets []string
	Chosen  packages.Settings
	// Roots are certificates, as PEM, that the server and sandboxes trust beside their own.
	Roots []byte
	// Env is added to every sandbox's.
	Env []string
	// ForTools are the operator's rules for workers alone. They say how to reach a host, and allow none.
	ForTools []store.Rule
	Network  Network
	Log      *slog.Logger
	Now      func() time.Time
}

// Service is the server's side of every sandbox's egress.
type Service struct {
	Options
	roots func() *x509.CertPool

	ctx    context.Context // Ends at Close, and every connection with it.
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// imageMu guards image, and has one sandbox at a time asked.
	imageMu    sync.Mutex
	image      string
	registries atomic.Pointer[imageRegistries]

	mu      sync.Mutex
	traffic map[string]*traffic // By session.
}

// New puts the presets in force.
func New(ctx context.Context, opts Options) (*Service, error) {
	s := &Service{Options: opts, traffic: map[string]*traffic{}}
	s.roots = sync.OnceValue(func() *x509.CertPool {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM(opts.Roots)
		return pool
	})
	if err := s.startPresets(ctx); err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return s, nil
}

// Close ends every connection, and waits for them.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.tasks.Wait()
}

// spawn runs a task that Close waits for, unless it is too late for that.
func (s *Service) spawn(task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.tasks.Go(task)
	}
}

func (s *Service) trafficOf(session string) *traffic {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.traffic[session] == nil {
		s.traffic[session] = &traffic{byTarget: map[string]*flow{}}
	}
	return s.traffic[session]
}

// Traffic lists the hosts that a session has asked for, latest first.
func (s *Service) Traffic(session string) []protocol.Traffic { return s.trafficOf(session).list() }

// Sweep frees what is kept for the sessions that no longer exist.
func (s *Service) Sweep(exists func(session string) bool) {
	s.mu.Lock()
	known := slices.Collect(maps.Keys(s.traffic))
	s.mu.Unlock()
	gone := slices.DeleteFunc(known, exists)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range gone {
		delete(s.traffic, session)
	}
}
