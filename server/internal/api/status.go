package api

import (
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (s *Server) getStatus(c *call) (any, error) {
	status, err := firstReply[*protocol.Status](c.r.Context(), s, c, link.CapUsage, protocol.WatchStatus{})
	if err != nil {
		return nil, err
	}
	status.Ports = s.PreviewRules.Judge(status.Ports)
	return status, nil
}
