package api

import (
	"context"

	"github.com/carrel-dev/carrel/server/internal/gate"
	"github.com/carrel-dev/carrel/server/internal/project"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// describeAll never returns nil, so an empty list is [] in JSON.
func describeAll[R, D any](records []R, describe func(R) D) []D {
	described := make([]D, len(records))
	for i, record := range records {
		described[i] = describe(record)
	}
	return described
}

func (s *Server) listProjects(c *call) (any, error) {
	return describeAll(s.Projects.List(c.user), project.Describe), nil
}

func (s *Server) addProject(c *call) (any, error) {
	body, err := bodyOf[protocol.NewProject](c)
	if err != nil {
		return nil, err
	}
	if body.Path != "" && !s.ownsHost(c) {
		return nil, s.refuse(c, "project.add", "only the operator adds host folders", protocol.Errorf(protocol.CodeForbidden,
			"only the operator can add a folder of the host; leave out the path to make an empty project"))
	}
	p, added, err := s.Projects.Add(c.r.Context(), c.user, body)
	if err != nil || !added {
		return project.Describe(p), err
	}
	s.noteProject(c, "project.add", p)
	return created{project.Describe(p)}, nil
}

func (s *Server) removeProject(c *call) (any, error) {
	p, err := s.Projects.Find(c.user, c.r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return project.Describe(p), s.forgetProject(c.r.Context(), c, p)
}

func (s *Server) forgetProject(ctx context.Context, c *call, p store.Project) error {
	defer s.sweep()
	if err := s.Sessions.RemoveAll(ctx, p); err != nil {
		return err
	}
	if err := s.Projects.Remove(ctx, p.ID); err != nil {
		return err
	}
	s.noteProject(c, "project.remove", p)
	return s.Checkpoints.Forget(p.ID)
}

func (s *Server) noteProject(c *call, action string, p store.Project) {
	receipt := c.receipt(action, gate.Allow, "the user asked")
	receipt.Detail["project"], receipt.Detail["path"] = p.ID, p.Path
	s.Receipts.Note(receipt)
}
