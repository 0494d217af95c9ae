package store

import (
	"context"
	"time"
)

// Credential is a login ticket, a login or an API token. Only the hash of its
// secret is stored.
type Credential struct {
	ID, Kind, User, Name string
	// Session is the one that a ticket opens.
	Session              string
	CreatedAt, ExpiresAt time.Time
}

const credentialColumns = "id, kind, user, name, session, created_at, expires_at"

func scanCredential(r row) (c Credential, err error) {
	err = r.Scan(&c.ID, &c.Kind, &c.User, &c.Name, &c.Session, millis{&c.CreatedAt}, millis{&c.ExpiresAt})
	return c, err
}

// AddCredential stores a credential, and drops those that had expired by then.
func (s *Store) AddCredential(ctx context.Context, c Credential, hash []byte) error {
	if err := s.exec(ctx, "DELETE FROM credentials WHERE expires_at <= ?", c.CreatedAt.UnixMilli()); err != nil {
		return err
	}
	return s.exec(ctx, "INSERT INTO credentials ("+credentialColumns+", hash) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
		c.ID, c.Kind, c.User, c.Name, c.Session, c.CreatedAt.UnixMilli(), c.ExpiresAt.UnixMilli(), hash)
}

// CredentialByHash finds a credential of one kind that is valid at now.
func (s *Store) CredentialByHash(ctx context.Context, kind string, hash []byte, now time.Time) (Credential, error) {
	return one(ctx, s, scanCredential, "SELECT "+credentialColumns+" FROM credentials WHERE kind = ? AND hash = ? AND expires_at > ?",
		kind, hash, now.UnixMilli())
}

// CredentialByID finds a credential that is valid at now.
func (s *Store) CredentialByID(ctx context.Context, id string, now time.Time) (Credential, error) {
	return one(ctx, s, scanCredential, "SELECT "+credentialColumns+" FROM credentials WHERE id = ? AND expires_at > ?", id, now.UnixMilli())
}

// Credentials returns a user's credentials of one kind that are valid at now,
// oldest first.
func (s *Store) Credentials(ctx context.Context, user, kind string, now time.Time) ([]Credential, error) {
	return all(ctx, s, scanCredential, "SELECT "+credentialColumns+" FROM credentials WHERE user = ? AND kind = ? AND expires_at > ? ORDER BY rowid",
		user, kind, now.UnixMilli())
}

// RemoveCredential deletes a credential. Of several callers at once, all but
// one get ErrNotFound.
func (s *Store) RemoveCredential(ctx context.Context, user, kind, id string) error {
	_, err := one(ctx, s, scanCredential, "DELETE FROM credentials WHERE user = ? AND kind = ? AND id = ? RETURNING "+credentialColumns, user, kind, id)
	return err
}
