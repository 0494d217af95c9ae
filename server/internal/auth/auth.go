// Package auth issues and checks Carrel's credentials: session tokens, which
// are JWTs, and the random secrets behind login links, logins and API tokens.
package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// MinSecret is the length, in bytes, of the shortest signing secret.
const MinSecret = 32

var (
	// ErrExpired means that a session token was genuine, but its time is up.
	ErrExpired = errors.New("the token has expired")
	// ErrInvalid means that a credential is not, or no longer, genuine.
	ErrInvalid = errors.New("the credential is not valid")
)

// Store is where credentials are kept.
type Store interface {
	AddCredential(ctx context.Context, c store.Credential, hash []byte) error
	CredentialByHash(ctx context.Context, kind string, hash []byte, now time.Time) (store.Credential, error)
	CredentialByID(ctx context.Context, id string, now time.Time) (store.Credential, error)
	Credentials(ctx context.Context, user, kind string, now time.Time) ([]store.Credential, error)
	RemoveCredential(ctx context.Context, user, id string) error
	RemoveCredentialTree(ctx context.Context, user, id string) ([]string, error)
}

// Authority issues, checks and revokes credentials.
type Authority struct {
	secret []byte
	db     Store
	now    func() time.Time

	issueMu sync.Mutex // Keeps a credential from being made beside the end of its parent.

	watchMu sync.Mutex
	watches map[*watch]struct{}
}

// New returns an Authority that signs with secret.
func New(secret []byte, db Store, now func() time.Time) (*Authority, error) {
	if err := CheckSecret(secret); err != nil {
		return nil, err
	}
	return &Authority{secret: secret, db: db, now: now, watches: map[*watch]struct{}{}}, nil
}

// Key derives a key for one purpose. Nothing that it signs passes as a token.
func (a *Authority) Key(purpose string) []byte {
	mac := hmac.New(sha256.New, a.secret)
	mac.Write([]byte("carrel key\x00" + purpose))
	return mac.Sum(nil)
}

// CheckSecret refuses a signing secret that is too short.
func CheckSecret(secret []byte) error {
	if len(secret) < MinSecret {
		return fmt.Errorf(`the JWT secret is %d bytes and must be at least %d: make one with "openssl rand -hex 32"`, len(secret), MinSecret)
	}
	return nil
}

// ValidName reports whether s can be a user's id or a session's alias.
func ValidName(s string) bool { return s != "" && len(s) <= 128 && protocol.Printable(s) }
