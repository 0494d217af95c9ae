package api

import "github.com/carrel-dev/carrel/server/protocol"

func (s *Server) consoleRoutes() []route { return nil }

func (c *connection) watchConsole(*protocol.WatchConsole) error { return nil }
