package api

import (
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// judgePorts replaces whatever the guest said of a port with the server's verdict.
func (s *Server) judgePorts(status *protocol.Status) {
	status.Ports = describeAll(status.Ports, func(listening protocol.Port) protocol.Port {
		judged := protocol.Port{Port: listening.Port}
		if err := s.PreviewRules.Check("localhost", listening.Port); err != nil {
			judged.Refusal = err.Error()
		}
		return judged
	})
}

func (s *Server) getStatus(c *call) (any, error) {
	status, err := firstReply[*protocol.Status](c.r.Context(), s, c, link.CapUsage, protocol.WatchStatus{})
	if err != nil {
		return nil, err
	}
	s.judgePorts(status)
	return status, nil
}
