package store

import (
	"context"
	"time"
)

// Secret is a user's secret, as stored: encrypted.
type Secret struct {
	User, Name string
	// Bindings is JSON. The encryption of Sealed also authenticates it.
	Bindings  string
	Sealed    []byte
	UpdatedAt time.Time
}

// Secrets returns every user's secrets.
func (s *Store) Secrets(ctx context.Context) ([]Secret, error) {
	return queryAll(ctx, s, func(r row) (secret Secret, err error) {
		err = r.Scan(&secret.User, &secret.Name, &secret.Bindings, &secret.Sealed, millis{&secret.UpdatedAt})
		return secret, err
	}, "SELECT user, name, bindings, sealed, updated_at FROM secrets ORDER BY name")
}

// SaveSecret adds or replaces a secret.
func (s *Store) SaveSecret(ctx context.Context, secret Secret) error {
	return s.exec(ctx, "REPLACE INTO secrets (user, name, bindings, sealed, updated_at) VALUES (?, ?, ?, ?, ?)",
		secret.User, secret.Name, secret.Bindings, secret.Sealed, secret.UpdatedAt.UnixMilli())
}

// RemoveSecret deletes a secret.
func (s *Store) RemoveSecret(ctx context.Context, user, name string) error {
	return s.exec(ctx, "DELETE FROM secrets WHERE user = ? AND name = ?", user, name)
}

// ImageRegistries caches the package registries that the tools in the latest image are configured to use.
type ImageRegistries struct{ Image, JSON string }

// ImageRegistries returns the cached registries, or ErrNotFound if there are none yet.
func (s *Store) ImageRegistries(ctx context.Context) (ImageRegistries, error) {
	return queryOne(ctx, s, func(r row) (found ImageRegistries, err error) {
		err = r.Scan(&found.Image, &found.JSON)
		return found, err
	}, "SELECT image, json FROM image_registries")
}

// SaveImageRegistries replaces the cached registries.
func (s *Store) SaveImageRegistries(ctx context.Context, found ImageRegistries) error {
	return s.exec(ctx, "REPLACE INTO image_registries (rowid, image, json) VALUES (1, ?, ?)", found.Image, found.JSON)
}
