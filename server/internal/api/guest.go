package api

import (
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
)

// guestTimeout is how long a guest has to answer a request that takes it no real work.
const guestTimeout = 10 * time.Second

// guest returns a client for the guest of the call's session. A guest that breaks the protocol gets a receipt.
func (s *Server) guest(c *call) guestclient.Client {
	client := c.session.Guest()
	client.OnViolation = func() { s.Receipts.Coalesce(c.receipt("link", audit.Deny, "the guest broke the protocol")) }
	return client
}
