// Package tool is the gateway between agents and real commands. It checks a call against its pack and the policy,
// asks the user if the policy requires that, runs the command in a worker container with credentials that the agent
// never sees, and writes a receipt for each step.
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

// jailOptionalWarning is shown while the setting tools.jail is optional.
const jailOptionalWarning = "tools.jail is optional: tools run even where the kernel cannot enforce their jail"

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
	// Connect sets up a worker's egress. The hosts are all that the worker's calls may ever be allowed to reach.
	Connect func(l *link.Link, p store.Project, hosts []string) (Egress, error)
	Log     *slog.Logger
	Now     func() time.Time
}

// Gateway runs tools.
type Gateway struct {
	Options
	packs  *pack.Catalog
	policy *toolpolicy.Source

	// ctx outlives any request, so that a caller who disconnects leaves no change half made.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu       sync.Mutex
	calls    []*call                  // The calls in progress and the recent results, oldest first.
	limiters map[string]*rate.Limiter // By session.
	workers  []*worker
}

// New returns a Gateway. It withdraws the approvals of tool calls that an earlier server left pending.
func New(opts Options) (*Gateway, error) {
	g := &Gateway{Options: opts, limiters: map[string]*rate.Limiter{}}
	g.packs = &pack.Catalog{Dir: opts.Dir, AllowUnsigned: opts.Settings.AllowUnsigned}
	g.policy = &toolpolicy.Source{
		File: g.packs.PolicyFile(), LastGood: filepath.Join(opts.StateDir, "last-good-policy.yaml"), OnChange: g.recordPolicyChange,
	}
	if err := g.Gate.DropPendingCalls(); err != nil {
		return nil, err
	}
	if g.jailOptional() {
		if err := g.Receipts.Record(protocol.Receipt{Action: "tool.jail", Verdict: audit.Event, Reason: jailOptionalWarning}); err != nil {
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

func (g *Gateway) recordPolicyChange(content []byte, err error) {
	receipt := protocol.Receipt{
		Action: "tool.policy", Verdict: audit.Event, Reason: "the policy was read",
		Detail: map[string]string{"policy_sha256": audit.Digest(string(content))},
	}
	if err != nil {
		receipt.Verdict, receipt.Reason = audit.Deny, err.Error()
		g.Log.Warn("the tools' policy has a mistake", "error", err)
	}
	g.Receipts.TryRecord(receipt)
}

// currentPolicy returns the policy in force, and the warnings that every caller should see.
func (g *Gateway) currentPolicy() (policy *toolpolicy.Policy, warnings []string) {
	policy, err := g.policy.Current()
	if err != nil {
		warnings = append(warnings, err.Error())
	}
	if g.jailOptional() {
		warnings = append(warnings, jailOptionalWarning)
	}
	return policy, warnings
}

// List returns the tools of every valid pack, and a warning for each pack that is refused.
func (g *Gateway) List() protocol.Tools {
	list := protocol.Tools{Tools: []protocol.Tool{}}
	_, list.Warnings = g.currentPolicy()
	names, err := g.packs.Names()
	if err != nil {
		list.Warnings = append(list.Warnings, err.Error())
	}
	for _, name := range names {
		p, err := g.packs.Load(name)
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

// HasPackFor reports whether a tool's name starts with the name of an installed pack, valid or not.
func (g *Gateway) HasPackFor(name string) bool { return g.packs.HasPackFor(name) }
