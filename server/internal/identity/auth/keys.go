package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"time"
)

// MinSecret is the length, in bytes, of the shortest signing secret.
const MinSecret = 32

// RotationGrace is how long a secret is still accepted after it was replaced. It is the lifetime of a preview's cookie, the
// longest-lived thing that a secret signs.
const RotationGrace = 24 * time.Hour

// CheckSecret refuses a signing secret that is too short.
func CheckSecret(secret []byte) error {
	if len(secret) < MinSecret {
		return fmt.Errorf(`the JWT secret is %d bytes and must be at least %d: make one with "openssl rand -hex 32"`,
			len(secret), MinSecret)
	}
	return nil
}

// AlsoAccept accepts signatures by the previous secret until RotationGrace after it was replaced. It must be called before
// the Authority is shared.
func (a *Authority) AlsoAccept(previous []byte, replaced time.Time) error {
	if len(previous) < MinSecret {
		return fmt.Errorf("the previous JWT secret is under %d bytes: "+
			"unset JWT_PREVIOUS_SECRET, or remove the .previous file beside the secret's", MinSecret)
	}
	a.previous, a.previousUntil = previous, replaced.Add(RotationGrace)
	return nil
}

// secrets returns the secret to sign with, followed by the previous secret if that is still accepted.
func (a *Authority) secrets() [][]byte {
	if a.previous != nil && a.now().Before(a.previousUntil) {
		return [][]byte{a.secret, a.previous}
	}
	return [][]byte{a.secret}
}

// Keys derives keys for one purpose: first the key to sign with, then any older key to accept. Nothing that they sign is
// valid as a session token. The caller must not modify them.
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
