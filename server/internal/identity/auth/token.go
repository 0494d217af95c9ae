package auth

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// clockSkew is how far ahead the clock of a token's issuer may be.
const clockSkew = time.Minute

// Claims is the content of a session token.
type Claims struct {
	UserID      string `json:"userId"`
	SessionID   string `json:"sessionId"`
	ProjectPath string `json:"projectPath"`
	// Via is the id of the login or API token that requested this token, if any. The token ends when that credential does.
	Via string `json:"via,omitempty"`
	jwt.RegisteredClaims
}

// Mint signs a session token. The token expires no later than via, which may be nil.
func (a *Authority) Mint(claims Claims, via *store.Credential) (protocol.SessionToken, error) {
	now := a.now().UTC().Truncate(time.Second)
	expires := now.Add(protocol.TokenLifetime)
	if via != nil {
		claims.Via = via.ID
		if via.ExpiresAt.Before(expires) {
			expires = via.ExpiresAt
		}
	}
	claims.IssuedAt, claims.ExpiresAt = jwt.NewNumericDate(now), jwt.NewNumericDate(expires)
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(a.secret)
	return protocol.SessionToken{Token: token, ExpiresAt: expires}, err
}

// Verify returns the claims of a genuine session token. It does not check that
// they name a project or a session.
func (a *Authority) Verify(ctx context.Context, token string) (Claims, error) {
	var claims Claims
	_, err := jwt.ParseWithClaims(token, &claims, a.verificationKeys,
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Alg()}),
		jwt.WithExpirationRequired(), jwt.WithStrictDecoding(), jwt.WithTimeFunc(a.now))
	switch {
	case errors.Is(err, jwt.ErrTokenExpired):
		return Claims{}, ErrExpired
	case err != nil:
		return Claims{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	case !ValidName(claims.UserID) || !ValidName(claims.SessionID) || claims.ProjectPath == "":
		return Claims{}, fmt.Errorf("%w: it needs userId, sessionId and projectPath", ErrInvalid)
	case claims.IssuedAt == nil || claims.IssuedAt.After(a.now().Add(clockSkew)):
		return Claims{}, fmt.Errorf("%w: iat is missing or in the future", ErrInvalid)
	case claims.ExpiresAt.Sub(claims.IssuedAt.Time) > protocol.TokenLifetime+clockSkew:
		return Claims{}, fmt.Errorf("%w: it lasts longer than %v", ErrInvalid, protocol.TokenLifetime)
	}
	if err := a.checkVia(ctx, claims); err != nil {
		return Claims{}, err
	}
	return claims, nil
}

func (a *Authority) verificationKeys(*jwt.Token) (any, error) {
	var set jwt.VerificationKeySet
	for _, secret := range a.secrets() {
		set.Keys = append(set.Keys, secret)
	}
	return set, nil
}

// checkVia refuses a token whose user has lost access, or whose login or API token has ended.
func (a *Authority) checkVia(ctx context.Context, claims Claims) error {
	if !a.Admits(claims.UserID) {
		return errNotAdmitted
	}
	if claims.Via == "" {
		cutoffs, err := a.List(ctx, claims.UserID, cutoff)
		if len(cutoffs) > 0 && (claims.IssuedAt == nil || !claims.IssuedAt.After(cutoffs[0].CreatedAt)) {
			return fmt.Errorf("%w: its user signed out everywhere", ErrInvalid)
		}
		return err
	}
	via, err := a.db.CredentialByID(ctx, claims.Via, a.now())
	if errors.Is(err, store.ErrNotFound) || err == nil && via.User != claims.UserID {
		return fmt.Errorf("%w: its login or API token was revoked", ErrInvalid)
	}
	return err
}
