package api

import (
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

func alive(*call) (any, error) { return map[string]string{"status": "ok"}, nil }

// ready tells anyone which checks fail, and tells only the operator why.
func (s *Server) ready(c *call) (any, error) {
	var failed []string
	for _, result := range s.Health.Results() {
		if result.Err != nil && c.onOperatorSocket() {
			failed = append(failed, result.Name+" ("+result.Err.Error()+")")
		} else if result.Err != nil {
			failed = append(failed, result.Name)
		}
	}
	if len(failed) > 0 {
		return nil, protocol.Errorf(protocol.CodeUnavailable, "not ready: %s", strings.Join(failed, ", "))
	}
	return alive(c)
}
