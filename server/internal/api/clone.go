package api

import (
	"cmp"
	"errors"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/approval"
	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/network/hostname"
	"github.com/carrel-dev/carrel/server/internal/network/secret/binding"
	"github.com/carrel-dev/carrel/server/internal/session"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// remote is a repository to clone.
type remote struct {
	url, name string
	// host is a subject for protocol.AskHost, and repository one for protocol.AskGit, if it can be.
	host, repository string
}

var scpAddress = regexp.MustCompile(`^[^/]+@[^/:]+:[^/]`)

func parseRemote(text string) (r remote, err error) {
	if text = strings.TrimSpace(text); scpAddress.MatchString(text) && !strings.Contains(text, "://") || strings.HasPrefix(text, "ssh://") {
		return r, errors.New("a new project has no SSH key: give the repository's https address")
	} else if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "https" && u.Scheme != "http" || strings.Trim(u.Path, "/") == "" || u.RawQuery+u.Fragment != "":
		return r, errors.New("give the address of a repository, like https://github.com/owner/name")
	case strings.Contains(u.User.String(), ":"):
		return r, errors.New(`a password in the address would be kept in the project: leave it out, and use "carrel secret set"`)
	}
	u.User = nil // Some hosts put a user's name in the address that they offer.
	host, err := hostname.Parse(u.Scheme + "://" + u.Host)
	if err != nil || host.Wildcard {
		return r, cmp.Or(err, errors.New("the address must name one host"))
	}
	r = remote{url: u.String(), name: strings.TrimSuffix(path.Base(u.Path), ".git"), host: host.String()}
	if u.Scheme == "https" {
		r.repository, _ = binding.ParseRepository(r.host + u.Path)
	}
	return r, nil
}

// clone purges its project if it fails. Should that fail too, or the server be killed, the project stays listed.
func (s *Server) clone(c *call) (any, error) {
	body, err := bodyOf[protocol.NewClone](c)
	if err != nil {
		return nil, err
	}
	from, err := parseRemote(body.URL)
	if err != nil {
		return nil, protocol.Errorf(protocol.CodeInvalid, "%v", err)
	}
	p, err := s.Projects.Create(c.r.Context(), c.user, strings.TrimSpace(body.Name), from.name)
	if err != nil {
		return nil, err
	}
	s.noteProject(c, "project.add", p)
	if err := s.cloneInto(c, p, from); err != nil {
		var undoErr error
		if c.session != nil {
			undoErr = c.session.Remove(s.ctx)
		}
		if _, purgeErr := s.purgeProject(c, p.ID); cmp.Or(undoErr, purgeErr) != nil {
			s.Log.Error("purging a project whose clone failed", "project", p.ID, "error", errors.Join(undoErr, purgeErr))
		}
		return nil, err
	}
	return created{describeSession(c.session)}, nil
}

// cloneInto takes the user's naming of a repository as leave for the project to reach it.
func (s *Server) cloneInto(c *call, p store.Project, from remote) (err error) {
	for kind, subject := range map[string]string{protocol.AskHost: from.host, protocol.AskGit: from.repository} {
		request := approval.Request{Asker: approval.Asker{Project: p}, Kind: kind, Subject: subject}
		if subject == "" || s.Egress.Gate.Judge(request).Verdict != protocol.VerdictAsk {
			continue
		}
		rule := store.Rule{Kind: kind, Subject: subject, User: c.user, Project: p.ID, Allow: true}
		if _, err := s.Egress.Gate.AddRule(rule, c.receipt("rule.add", audit.Allow, "the user asked for a clone")); err != nil {
			return err
		}
	}
	if c.session, err = s.Sessions.Create(session.Request{Project: p}); err != nil {
		return err
	}
	if err := c.session.Start(s.ctx, 0); err != nil {
		return err
	}
	err = c.session.Cloning(func() error {
		return s.ask(c, link.CapNetwork, link.GitClone{URL: from.url}, protocol.CloneTimeout+guestTimeout, nil)
	})
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && strings.Contains(refusal.Message, "could not read Username") {
		return protocol.Errorf(refusal.Code, `the repository is private, or does not exist. For a private one, store a token with "carrel secret set NAME --git --host %s"`,
			strings.TrimSuffix(from.host, ":443"))
	}
	return err
}
