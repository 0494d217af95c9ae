package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"time"
)

// MinSecret is the length, in bytes, of the shortest signing secret.
const MinSecret = 32

// RotationGrace is how long a secret is still accepted after it was replaced: as long
// as the longest-lived thing that it signed, a preview's cookie.
const RotationGrace = 24 * time.Hour

// CheckSecret refuses a signing secret that is too short.
func CheckSecret(secret []byte) error {
	if len(secret) < MinSecret {
		return fmt.Errorf(`the JWT secret is %d bytes and must be at least %d: make one with "openssl rand -hex 32"`, len(secret), MinSecret)
	}
	return nil
}

// AlsoAccept has what an earlier secret signed accepted for RotationGrace after it
// was replaced. It must be called before the Authority is shared.
func (a *Authority) AlsoAccept(previous []byte, replaced time.Time) error {
	if len(previous) < MinSecret {
		return fmt.Errorf("the previous JWT secret is under %d bytes: unset JWT_PREVIOUS_SECRET, or remove the .previous file beside the secret's", MinSecret)
	}
	a.previous, a.previousUntil = previous, replaced.Add(RotationGrace)
	return nil
}

// secrets returns the one to sign with, and then any other that is accepted.
func (a *Authority) secrets() [][]byte {
	if a.previous != nil && a.now().Before(a.previousUntil) {
		return [][]byte{a.secret, a.previous}
	}
	return [][]byte{a.secret}
}

// Keys derives, for one purpose, the key to sign with and then any other to accept.
// Nothing that they sign passes as a token. The caller must not change them.
func (a *Authority) Keys(purpose string) [][]byte {
	secrets := a.secrets()
	known, _ := a.derived.Load(purpose)
	if keys, _ := known.([][]byte); len(keys) == len(secrets) {
		return keys
	}
	var keys [][]byte
	for _, secret := range secrets {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte("carrel key\x00" + purpose))
		keys = append(keys, mac.Sum(nil))
	}
	a.derived.Store(purpose, keys)
	return keys
}
