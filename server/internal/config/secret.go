package config

import (
	"bytes"
	"fmt"
)

const maxSecretSize = 4 * KiB

// JWTSecret returns $JWT_SECRET as it stands, else the content of
// JWTSecretFile without a BOM or the space around it, else nil. It does not judge the
// secret's strength.
func (c Config) JWTSecret(getenv func(string) string) ([]byte, error) {
	if secret := getenv("JWT_SECRET"); secret != "" {
		return []byte(secret), nil
	}
	if c.JWTSecretFile == "" {
		return nil, nil
	}
	secret, err := readAtMost(c.JWTSecretFile, maxSecretSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read jwt_secret_file: %w", err)
	}
	if secret = bytes.TrimSpace(bytes.TrimPrefix(secret, []byte("\ufeff"))); len(secret) == 0 {
		return nil, fmt.Errorf(`%s is empty: fill it with "openssl rand -hex 32"`, c.JWTSecretFile)
	}
	return secret, nil
}
