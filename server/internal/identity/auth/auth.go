// Package auth issues and checks Carrel's credentials: session tokens, which
// are JWTs, and the random secrets behind login links, logins and API tokens.
package auth

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

var (
	// ErrExpired means that a session token is genuine, but has expired.
	ErrExpired = errors.New("the token has expired")
	// ErrInvalid means that a credential is not genuine, or has been revoked.
	ErrInvalid = errors.New("the credential is not valid")
)

// Store is where credentials are kept.
type Store interface {
	AddCredential(ctx context.Context, c store.Credential, hash []byte) error
	CredentialByHash(ctx context.Context, kind string, hash []byte, now time.Time) (store.Credential, error)
	CredentialByID(ctx context.Context, id string, now time.Time) (store.Credential, error)
	CredentialHash(ctx context.Context, id string) ([]byte, error)
	Credentials(ctx context.Context, user, kind string, now time.Time) ([]store.Credential, error)
	RemoveCredential(ctx context.Context, user, id string) error
	RemoveCredentialTree(ctx context.Context, user, id string) ([]string, error)
	RemoveCredentials(ctx context.Context, user string, kinds ...string) ([]string, error)
	SetCredentialParent(ctx context.Context, user, id, parent string) error
}

// Authority issues, checks and revokes credentials.
type Authority struct {
	// Admits reports whether a user's credentials are accepted. It may be replaced only before the Authority is shared.
	Admits func(user string) bool

	previous      []byte
	previousUntil time.Time
	secret        []byte
	db            Store
	now           func() time.Time

	// issueMu serializes issuing and revoking, so that no credential is issued while its parent is being revoked.
	// It is held across writes to the store, and checking a credential does not take it.
	issueMu sync.Mutex

	watchMu sync.Mutex
	watches map[*watch]struct{}

	derived sync.Map // Caches the results of Keys, by purpose.
}

// New returns an Authority that signs with secret.
func New(secret []byte, db Store, now func() time.Time) (*Authority, error) {
	if err := CheckSecret(secret); err != nil {
		return nil, err
	}
	return &Authority{
		Admits: func(string) bool { return true }, secret: secret, db: db, now: now, watches: map[*watch]struct{}{},
	}, nil
}

// ValidName reports whether s can be a user's id or a session's alias.
func ValidName(s string) bool { return s != "" && len(s) <= 128 && protocol.Printable(s) }
