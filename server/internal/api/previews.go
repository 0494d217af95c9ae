package api

func (s *Server) previewRoutes() []route { return nil }
