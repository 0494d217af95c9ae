package api

import (
	"errors"
	"slices"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (s *Server) diskRoutes() []route {
	return []route{
		{"GET /api/sessions/{id}/disk", sessionHolder, s.withHelperLimit(s.diskUse)},
		{"DELETE /api/sessions/{id}/disk", sessionHolder, s.withHelperLimit(s.freeDisk)},
	}
}

// withHelperLimit rate limits a route that starts a helper container.
func (s *Server) withHelperLimit(handle func(c *call, path string) (any, error)) func(*call) (any, error) {
	return withPath(func(c *call, path string) (any, error) {
		if err := s.limits.helpers.Take(c.user, s.Now()); err != nil {
			return nil, err
		}
		return handle(c, path)
	})
}

func (s *Server) diskUse(c *call, path string) (any, error) {
	return s.Disk.Use(c.r.Context(), c.session.Project, path)
}

func (s *Server) freeDisk(c *call, path string) (any, error) {
	c.session.Touch()
	use, err := s.Disk.Delete(c.r.Context(), c.session.Project, path)
	if reason := deletionReason(err); reason != "" {
		receipt := c.receipt("disk.delete", audit.Allow, reason)
		receipt.Detail["path"] = truncate(path, 1024)
		s.Receipts.TryRecord(receipt)
	}
	return use, err
}

// deletionReason returns the reason for a deletion's receipt. It returns "" only if the path was refused before
// anything was deleted.
func deletionReason(err error) string {
	refusal, refused := errors.AsType[*protocol.Error](err)
	switch {
	case err == nil:
		return "the user asked"
	case refused && slices.Contains([]protocol.Code{protocol.CodeInvalid, protocol.CodeOutside, protocol.CodeNotFound}, refusal.Code):
		return ""
	}
	return "the user asked, and it may not have finished"
}
