package api

func (s *Server) fileRoutes() []route { return nil }
