package store

import (
	"context"
	"time"
)

// Secret is one of a user's, encrypted.
type Secret struct {
	User, Name string
	// Bindings is JSON, which Sealed also vouches for.
	Bindings  string
	Sealed    []byte
	UpdatedAt time.Time
}

// Secrets returns every user's secrets.
func (s *Store) Secrets(ctx context.Context) ([]Secret, error) {
	return all(ctx, s, func(r row) (secret Secret, err error) {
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

// ImageRegistries is what the tools of the latest image said they download from.
type ImageRegistries struct{ Image, JSON string }

// ImageRegistries returns ErrNotFound if no image has been asked.
func (s *Store) ImageRegistries(ctx context.Context) (ImageRegistries, error) {
	return one(ctx, s, func(r row) (found ImageRegistries, err error) {
		err = r.Scan(&found.Image, &found.JSON)
		return found, err
	}, "SELECT image, json FROM image_registries")
}

// SaveImageRegistries replaces the one record.
func (s *Store) SaveImageRegistries(ctx context.Context, found ImageRegistries) error {
	return s.exec(ctx, "REPLACE INTO image_registries (rowid, image, json) VALUES (1, ?, ?)", found.Image, found.JSON)
}
