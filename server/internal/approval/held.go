package approval

import (
	"context"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/identity"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Held is one call of a tool that waits for its user. Its approval is its own: no other
// request joins it, no rule settles it, and the answer leaves no rule behind.
type Held struct {
	gate     *Gate
	approval *approval
}

// Hold puts a command to the user, as the approval with this id.
func (g *Gate) Hold(id string, who identity.Caller, command string) (*Held, *Refusal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	a, refusal := g.raise(id, Request{who, protocol.AskTool, command})
	if refusal != nil {
		return nil, refusal
	}
	return &Held{g, a}, nil
}

// Await returns the user's verdict, and where it came from. The verdict is empty if the
// approval expired, or went with its session, or if ctx ended.
func (h *Held) Await(ctx context.Context) (verdict protocol.Verdict, from string) {
	select {
	case <-h.approval.settled:
	case <-ctx.Done():
		return "", ""
	}
	h.gate.mu.Lock()
	defer h.gate.mu.Unlock()
	return h.approval.once, h.approval.from
}

// DropHeld withdraws the calls that an earlier server held, which nothing would run.
func (g *Gate) DropHeld() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	var gone []string
	for _, a := range g.pending {
		if a.Kind == protocol.AskTool {
			gone = append(gone, a.ID)
			g.Receipts.Note(g.receiptOf(a, audit.Deny, "the server restarted before it was answered"))
		}
	}
	if len(gone) == 0 {
		return nil
	}
	return g.apply(gone)
}
