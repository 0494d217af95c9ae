package auth

import (
	"context"
	"crypto/subtle"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/store"
)

func (k Kind) isMCP() bool { return k == MCP || k == MCPRead }

// CheckMCP returns the live MCP token, of either tier, that secret belongs to. The secret contains the token's id, so the
// token is looked up by id and the secret is only compared, in constant time.
func (a *Authority) CheckMCP(ctx context.Context, secret string) (store.Credential, error) {
	parts := strings.Split(secret, "_")
	if len(parts) != 4 {
		return store.Credential{}, ErrInvalid
	}
	c, err := a.db.CredentialByID(ctx, parts[2], a.now())
	if err != nil {
		return store.Credential{}, invalidIfMissing(err)
	}
	stored, err := a.db.CredentialHash(ctx, c.ID)
	if err != nil {
		return store.Credential{}, invalidIfMissing(err)
	}
	if subtle.ConstantTimeCompare(stored, hash(secret)) != 1 || !Kind(c.Kind).isMCP() || !a.Admits(c.User) {
		return store.Credential{}, ErrInvalid
	}
	return c, nil
}
