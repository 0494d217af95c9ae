package api

import (
	"github.com/carrel-dev/carrel/server/internal/gate"
)

func (s *Server) diskRoutes() []route {
	return []route{
		{"GET /api/sessions/{id}/disk", sessionHolder, s.withHelper(s.diskUse)},
		{"DELETE /api/sessions/{id}/disk", sessionHolder, s.withHelper(s.freeDisk)},
	}
}

// withHelper is for a route that starts a container.
func (s *Server) withHelper(handle func(c *call, path string) (any, error)) func(*call) (any, error) {
	return withPath(func(c *call, path string) (any, error) {
		if err := s.limits.helpers.take(c.user, s.Now()); err != nil {
			return nil, err
		}
		return handle(c, path)
	})
}

func (s *Server) diskUse(c *call, path string) (any, error) {
	return s.Sessions.Warden.Use(c.r.Context(), c.session.Project, path)
}

func (s *Server) freeDisk(c *call, path string) (any, error) {
	c.session.Touch()
	use, err := s.Sessions.Warden.Delete(c.r.Context(), c.session.Project, path)
	if err == nil {
		receipt := c.receipt("disk.delete", gate.Allow, "the user asked")
		receipt.Detail["path"] = clip(path, 1024)
		s.Receipts.Note(receipt)
	}
	return use, err
}
