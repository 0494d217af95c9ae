package api

func (s *Server) gitRoutes() []route { return nil }
