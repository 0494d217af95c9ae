package api

import (
	"reflect"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

// debugInterval is the least time between two messages of the debugger's state.
const debugInterval = 30 * time.Millisecond

func (s *Server) debugRoutes() []route {
	return []route{
		{"POST /api/sessions/{id}/debug/{tool}", sessionHolder, s.callDebugger},
		{"POST /api/sessions/{id}/debug-grant", sessionOwner, s.grantDebugging},
		{"DELETE /api/sessions/{id}/debug-grant", sessionOwner, func(c *call) (any, error) {
			return nil, s.Debugger.Revoke(c.session, c.receipt("debug.revoke", audit.Allow, "the user asked"))
		}},
	}
}

// callDebugger needs no grant, because a caller who can reach the session can already use its terminals.
func (s *Server) callDebugger(c *call) (any, error) {
	arguments, err := readBody(c, protocol.MaxControlMessage)
	if err != nil {
		return nil, err
	}
	return s.Debugger.Call(c.r.Context(), c.caller(), c.r.PathValue("tool"), arguments)
}

func (s *Server) grantDebugging(c *call) (any, error) {
	body, err := bodyOf[protocol.NewDebugGrant](c)
	if err != nil {
		return nil, err
	}
	length := time.Duration(body.Seconds) * time.Second
	receipt := c.receipt("debug.grant", audit.Allow, "the user asked")
	receipt.Detail["length"] = length.String()
	grant, err := s.Debugger.Grant(c.session, length, receipt)
	return created{grant}, err
}

func (c *connection) watchDebug() {
	c.debugOnce.Do(func() {
		c.tasks.Go(func() {
			var lastSent protocol.DebugState
			for c.ctx.Err() == nil {
				state, changed := c.server.Debugger.State(c.session)
				if !reflect.DeepEqual(state, lastSent) {
					c.send(state)
				}
				lastSent = state
				awaitEvent(c.ctx, time.After(debugInterval))
				awaitEvent(c.ctx, changed)
			}
		})
	})
}
