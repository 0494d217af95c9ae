package api

import (
	"github.com/carrel-dev/carrel/server/protocol"
)

func (s *Server) toolRoutes() []route {
	return []route{
		{"GET /api/sessions/{id}/tools", sessionHolder, func(*call) (any, error) { return s.Gateway.List(), nil }},
		{"POST /api/sessions/{id}/tools", sessionHolder, s.callTool},
	}
}

// callTool gives a user no more access than their agent has, because the same policy applies to both.
func (s *Server) callTool(c *call) (any, error) {
	body, err := bodyOf[protocol.ToolCall](c)
	if err != nil {
		return nil, err
	}
	c.session.Touch()
	return s.Gateway.Call(c.r.Context(), c.caller(), body)
}
