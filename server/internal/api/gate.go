package api

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/network/egress"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (s *Server) gateRoutes() []route {
	return []route{
		{"GET /api/rules", user, s.listRules},
		{"POST /api/rules", user, s.addRule},
		{"DELETE /api/rules/{id}", user, s.removeRule},
		{"GET /api/approvals", user, func(c *call) (any, error) { return s.Gate.Approvals(c.user), nil }},
		{"POST /api/approvals/{id}", user, s.answerApproval},
		{"GET /api/sessions/{id}/network", sessionHolder, func(c *call) (any, error) { return s.Egress.Traffic(c.session.ID), nil }},
	}
}

// ownsHost reports whether the caller is the operator.
func (s *Server) ownsHost(c *call) bool { return c.operator || s.Laptop && c.user == LocalUser }

// projectID turns the operator's name for a project into its id. It reports false
// if that is not one of the user's.
func (s *Server) projectID(c *call, name string) (string, bool) {
	if name == "" {
		return "", true
	}
	p, err := s.Projects.Find(c.user, name)
	return p.ID, err == nil && (p.ID == name || p.Workspace.Location() == name)
}

func describeRule(rule approval.Rule) protocol.Rule {
	described := protocol.Rule{
		ID: rule.ID, Kind: rule.Kind, Subject: rule.Subject, Verdict: protocol.VerdictDeny, Origin: rule.Origin,
		Project: rule.Project, Session: rule.Session, Once: rule.Once, Private: rule.Extra != "",
	}
	if rule.Allow {
		described.Verdict = protocol.VerdictAllow
	}
	if !rule.ExpiresAt.IsZero() {
		described.ExpiresAt = &rule.ExpiresAt
	}
	return described
}

func (s *Server) listRules(c *call) (any, error) {
	rules := []protocol.Rule{}
	for _, rule := range s.Gate.Rules(c.user) {
		var theirs bool
		if rule.Project, theirs = s.projectID(c, rule.Project); theirs && rule.Kind != protocol.AskDebug {
			rules = append(rules, describeRule(rule))
		}
	}
	return rules, nil
}

func (s *Server) addRule(c *call) (any, error) {
	body, err := bodyOf[protocol.NewRule](c)
	if err != nil {
		return nil, err
	}
	rule := store.Rule{Kind: cmp.Or(body.Kind, protocol.AskHost), Subject: body.Subject, User: c.user, Allow: body.Verdict == protocol.VerdictAllow}
	switch {
	case (body.Everyone || body.Private) && !s.ownsHost(c):
		return nil, s.refuse(c, "rule.add", "only the operator makes such rules", protocol.Errorf(protocol.CodeForbidden,
			"only the operator can make a rule for everyone, or for a private address"))
	case body.Everyone && (body.Project != "" || rule.Kind != protocol.AskHost), body.Private && (!rule.Allow || rule.Kind != protocol.AskHost):
		return nil, protocol.Errorf(protocol.CodeInvalid, `"everyone" is for a host in every project, and "private" for a host that is allowed`)
	case body.Everyone:
		rule.User = ""
	case body.Project != "":
		p, err := s.Projects.Find(c.user, body.Project)
		if err != nil {
			return nil, err
		}
		rule.Project = p.ID
	}
	if body.Private {
		rule.Extra = egress.Private
	}
	added, err := s.Gate.AddRule(rule, c.receipt("rule.add", audit.Allow, "the user asked"))
	return created{describeRule(added)}, err
}

func (s *Server) removeRule(c *call) (any, error) {
	owners := []string{c.user}
	if s.ownsHost(c) {
		owners = append(owners, "")
	}
	return nil, s.Gate.RemoveRule(c.r.PathValue("id"), owners, c.receipt("rule.remove", audit.Allow, "the user asked"))
}

func (s *Server) answerApproval(c *call) (any, error) {
	id := c.r.PathValue("id")
	if !slices.ContainsFunc(s.Gate.Approvals(c.user), func(a protocol.Approval) bool { return a.ID == id }) {
		return nil, approval.NoApproval(id)
	}
	answer, err := bodyOf[protocol.Answer](c)
	if err != nil {
		return nil, err
	}
	return nil, s.Gate.Answer(c.user, id, answer, c.address())
}

// watchApprovals lets a session's token see what is asked. It cannot answer.
func (c *connection) watchApprovals() {
	c.approvalsOnce.Do(func() {
		c.tasks.Go(func() {
			var told []protocol.Approval
			for c.ctx.Err() == nil {
				changed := c.server.Gate.Changed()
				now := slices.DeleteFunc(c.server.Gate.Approvals(c.session.Project.User), func(a protocol.Approval) bool { return a.Session != c.session.ID })
				if !reflect.DeepEqual(now, told) {
					c.send(protocol.Approvals{Approvals: now})
				}
				told = now
				awaitEvent(c.ctx, changed)
			}
		})
	})
}
