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
	stream, err := openStream(c.r.Context(), c, link.CapUsage, protocol.WatchStatus{})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	message, err := s.replyOn(c, stream, guestTimeout).next()
	if err != nil {
		return nil, err
	}
	status, ok := message.(*protocol.Status)
	if !ok {
		return nil, s.misbehaved(c)
	}
	s.judgePorts(status)
	return status, nil
}
