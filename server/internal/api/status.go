package api

func (s *Server) getStatus(c *call) (any, error) {
	status, err := s.guest(c).Usage(c.r.Context(), guestTimeout)
	if err != nil {
		return nil, err
	}
	status.Ports = s.Previews.Rules.Judge(status.Ports)
	return status, nil
}
