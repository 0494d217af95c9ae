package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"
)

const maxSecretSize = 4 * KiB

// JWTSecret returns $JWT_SECRET unchanged, else the secret in JWTSecretFile, else nil. It does not check the
// secret's strength.
func (c Config) JWTSecret(getenv func(string) string) ([]byte, error) {
	if secret := getenv("JWT_SECRET"); secret != "" {
		return []byte(secret), nil
	}
	secret, err := ReadSecret("jwt_secret_file", c.JWTSecretFile)
	if errors.Is(err, errEmpty) {
		err = fmt.Errorf(`%w: fill it with "openssl rand -hex 32"`, err)
	}
	return secret, err
}

// PreviousSuffix is added to the name of the JWT secret's file to name the file of the previous secret.
const PreviousSuffix = ".previous"

// PreviousJWTSecret returns the secret from before the last rotation, if there is one, and the time of that
// rotation. For $JWT_PREVIOUS_SECRET the time is now.
func (c Config) PreviousJWTSecret(getenv func(string) string, now time.Time) ([]byte, time.Time, error) {
	if secret := getenv("JWT_PREVIOUS_SECRET"); secret != "" {
		return []byte(secret), now, nil
	}
	if c.JWTSecretFile == "" || getenv("JWT_SECRET") != "" {
		return nil, now, nil
	}
	info, err := os.Stat(c.JWTSecretFile + PreviousSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, now, nil
	} else if err != nil {
		return nil, now, err
	}
	secret, err := ReadSecret("the previous JWT secret", c.JWTSecretFile+PreviousSuffix)
	return secret, info.ModTime(), err
}

var errEmpty = errors.New("is empty")

// ReadSecret returns a file's content without a BOM or surrounding space, or nil if file is empty. Errors name the
// setting given in what.
func ReadSecret(what, file string) ([]byte, error) {
	if file == "" {
		return nil, nil
	}
	content, err := readAtMost(file, maxSecretSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", what, err)
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	if secret == "" {
		return nil, fmt.Errorf("%s %w", file, errEmpty)
	}
	return []byte(secret), nil
}
