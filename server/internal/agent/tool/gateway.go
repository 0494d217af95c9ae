// Package tool is the gateway between agents and real commands. It checks a call against its
// pack and the policy, has the user approve it if need be, runs it in a worker with credentials
// that the agent never sees, and keeps the receipts.
package tool

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/internal/agent/tool/broker"
	"github.com/carrel-dev/carrel/server/internal/agent/tool/pack"
	"github.com/carrel-dev/carrel/server/internal/agent/tool/toolpolicy"
	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// OptOut is the warning that goes with tools.jail: optional.
const OptOut = "tools.jail is optional: tools run even where the kernel cannot enforce their jail"

// Options are a Gateway's settings and collaborators.
type Options struct {
	Settings      config.Tools
	Dir, StateDir string
	Gate          *approval.Gate
	Broker        broker.Broker
	Receipts      *audit.Log
	Launcher      Launcher
	Sessions      *session.Supervisor
	Workspaces    Workspaces
	// Connect gives a worker its egress. Hosts are all that its calls may be lent.
	Connect func(l *link.Link, p store.Project, hosts []string) (Egress, error)
	Log     *slog.Logger
	Now     func() time.Time
}

// Gateway runs tools.
type Gateway struct {
	Options
	shelf  *pack.Shelf
	policy *toolpolicy.Source

	// ctx outlasts any request, so a caller that hangs up leaves no change half made.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex
	calls   []*call // Those in progress and the latest others, oldest first.
	paces   map[string]*rate.Limiter
	workers []*worker
}

// New withdraws the approvals that an earlier server left.
func New(opts Options) (*Gateway, error) {
	g := &Gateway{Options: opts, shelf: &pack.Shelf{Dir: opts.Dir, AllowUnsigned: opts.Settings.AllowUnsigned}, paces: map[string]*rate.Limiter{}}
	g.policy = &toolpolicy.Source{File: g.shelf.PolicyFile(), LastGood: filepath.Join(opts.StateDir, "last-good-policy.yaml"), OnChange: g.notePolicy}
	if err := g.Gate.DropPendingCalls(); err != nil {
		return nil, err
	}
	if g.jailOptional() {
		if err := g.Receipts.Record(protocol.Receipt{Action: "tool.jail", Verdict: audit.Event, Reason: OptOut}); err != nil {
			return nil, err
		}
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g, nil
}

// Close ends the calls in progress, and removes the workers.
func (g *Gateway) Close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.tasks.Wait()
}

func (g *Gateway) jailOptional() bool { return g.Settings.Jail == config.JailOptional }

func (g *Gateway) notePolicy(content []byte, err error) {
	receipt := protocol.Receipt{Action: "tool.policy", Verdict: audit.Event, Reason: "the policy was read", Detail: map[string]string{"policy_sha256": audit.Digest(string(content))}}
	if err != nil {
		receipt.Verdict, receipt.Reason = audit.Deny, err.Error()
		g.Log.Warn("the tools' policy has a mistake", "error", err)
	}
	g.Receipts.TryRecord(receipt)
}

// currentPolicy also returns what everyone who uses the gateway should know.
func (g *Gateway) currentPolicy() (policy *toolpolicy.Policy, warnings []string) {
	policy, err := g.policy.Current()
	if err != nil {
		warnings = append(warnings, err.Error())
	}
	if g.jailOptional() {
		warnings = append(warnings, OptOut)
	}
	return policy, warnings
}

// List returns the tools of the packs that are sound now.
func (g *Gateway) List() protocol.Tools {
	list := protocol.Tools{Tools: []protocol.Tool{}}
	_, list.Warnings = g.currentPolicy()
	names, err := g.shelf.Names()
	if err != nil {
		list.Warnings = append(list.Warnings, err.Error())
	}
	for _, name := range names {
		p, err := g.shelf.Load(name)
		if err != nil {
			list.Warnings = append(list.Warnings, err.Error())
			continue
		}
		for _, t := range p.Tools {
			list.Tools = append(list.Tools, protocol.Tool{Name: t.Name, Description: t.Description, Class: t.Class, Input: t.Input})
		}
	}
	return list
}

// Claims reports whether a name starts with that of an installed pack, sound or not.
func (g *Gateway) Claims(name string) bool { return g.shelf.Claims(name) }
