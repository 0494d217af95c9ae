package api

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/network/preview"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (s *Server) previewRoutes() []route {
	return []route{{"POST /api/sessions/{id}/previews", sessionHolder, s.newPreview}}
}

// refusePreview writes the receipt of a refused request to a preview. It fails if the address has had too many.
func (s *Server) refusePreview(r *http.Request, reason string) error {
	c := &call{r: r}
	s.Receipts.Coalesce(c.receipt("preview", audit.Deny, reason))
	return s.limits.refusedPreviews.Take(c.network(), s.Now())
}

func (s *Server) newPreview(c *call) (any, error) {
	body, err := bodyOf[protocol.NewPreview](c)
	if err != nil {
		return nil, err
	}
	if err := s.Previews.Rules.Check(cmp.Or(body.Host, "localhost"), body.Port); err != nil {
		s.Receipts.Coalesce(c.receipt("preview", audit.Deny, "a host or port outside the rules"))
		return nil, err
	}
	request := preview.Request{Session: c.session, Port: body.Port, Path: body.Path, Host: c.r.Host}
	if c.credential != nil {
		request.Via, request.Until = c.credential.ID, c.credential.ExpiresAt
	} else if c.claims != nil {
		request.Via, request.Until = c.claims.Via, c.claims.ExpiresAt.Time
	}
	if request.Via == "" {
		if request.Via, err = s.Auth.Epoch(c.r.Context(), c.user); err != nil {
			return nil, err
		}
	}
	// Without the list, the link still opens its own port.
	if status, err := s.guest(c).Usage(c.r.Context(), guestTimeout); err == nil {
		request.Listening = describeAll(status.Ports, func(p protocol.Port) int { return p.Port })
	}
	opened, err := s.Previews.Link(c.r.Context(), request)
	if err != nil {
		return nil, err
	}
	receipt := c.receipt("preview", audit.Allow, "the user asked")
	receipt.Detail["port"] = strconv.Itoa(body.Port)
	s.Receipts.Coalesce(receipt)
	return created{opened}, nil
}
