package auth

import (
	"context"
	"crypto/subtle"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/store"
)

func (k Kind) isMCP() bool { return k == MCP || k == MCPRead }

// CheckMCP returns the live token, of either tier, that secret is. The secret holds the
// token's id, so that it is found by that and only compared, in constant time.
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
	} else if subtle.ConstantTimeCompare(stored, hash(secret)) != 1 || !Kind(c.Kind).isMCP() || !a.Admits(c.User) {
		return store.Credential{}, ErrInvalid
	}
	return c, nil
}
