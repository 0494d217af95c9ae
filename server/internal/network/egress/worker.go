package egress

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/network/hostname"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Worker is the egress of a container that runs tools. It reaches only the hosts of the call in progress.
type Worker struct {
	routes []link.Route
	lease  atomic.Pointer[lease]
}

// lease is one call's hosts.
type lease struct {
	ctx   context.Context
	who   identity.Caller
	tool  string
	hosts []string
}

// AttachWorker serves a worker's link. Hosts are all that its calls may be lent.
func (s *Service) AttachWorker(l *link.Link, project store.Project, hosts []string) (*Worker, error) {
	w, who := &Worker{}, identity.Caller{Project: project}
	w.lease.Store(&lease{who: who})
	for _, host := range hosts {
		if p, err := hostname.Parse(host); err == nil {
			w.routes = append(w.routes, link.Route{Host: p.Host(), Port: uint16(cmp.Or(p.Port, 443))})
		}
	}
	return w, (&sandbox{Service: s, who: who, link: l, worker: w, traffic: &traffic{byTarget: map[string]*flow{}}}).attach()
}

// Lend lets the worker reach some hosts. Taking them back also ends its connections.
func (w *Worker) Lend(ctx context.Context, who identity.Caller, tool string, hosts []string) (takeBack func()) {
	ctx, cancel := context.WithCancel(ctx)
	w.lease.Store(&lease{ctx, who, tool, hosts})
	return func() {
		w.lease.Store(&lease{who: who})
		cancel()
	}
}

// leased grants a connection that the call's tool declares, unless a rule denies it.
func (c *connection) leased() (*approval.Grant, *refusal) {
	target := c.request.Subject
	if c.port == 80 || !slices.ContainsFunc(c.lease.hosts, func(host string) bool { return hostname.Covers(host, target) }) {
		return nil, denied("a worker reaches only the hosts that the tool in progress declares, and never on port 80")
	}
	judged := c.Gate.Judge(c.request)
	if judged.Verdict == protocol.VerdictDeny {
		return nil, denied(judged.Reason)
	}
	grant := &approval.Grant{Context: c.ctx}
	grant.Reason = "the tool " + c.lease.tool + " declares it"
	for _, rule := range c.ForTools {
		if (approval.Rule{Rule: rule}).Reaches(c.lease.who) && hostname.Covers(rule.Subject, target) {
			grant.Extras = append(grant.Extras, rule.Extra)
		}
	}
	grant.Extras = append(grant.Extras, judged.Extras...)
	if c.Receipts.CoalesceBy(target, c.Gate.Receipt(c.request, audit.Allow, grant.Reason)) != nil {
		return nil, failed("the server could not write the receipt")
	}
	context.AfterFunc(c.lease.ctx, c.end)
	return grant, nil
}
