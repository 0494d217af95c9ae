package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"
)

// Credential is a login ticket, a login or an API token. Only the hash of its
// secret is stored.
type Credential struct {
	ID, Kind, User, Name string
	// Session is the session that a ticket opens, or that an MCP token reaches.
	Session string
	// Parent is the id of the credential that this one was made with, if any.
	Parent               string
	CreatedAt, ExpiresAt time.Time
}

const credentialColumns = "id, kind, user, name, session, parent, created_at, expires_at"

func scanCredential(r row) (c Credential, err error) {
	err = r.Scan(&c.ID, &c.Kind, &c.User, &c.Name, &c.Session, &c.Parent, millis{&c.CreatedAt}, millis{&c.ExpiresAt})
	return c, err
}

// AddCredential stores a credential, and deletes the credentials that had expired when it was created.
func (s *Store) AddCredential(ctx context.Context, c Credential, hash []byte) error {
	if err := s.exec(ctx, "DELETE FROM credentials WHERE expires_at <= ?", c.CreatedAt.UnixMilli()); err != nil {
		return err
	}
	return s.exec(ctx, "INSERT INTO credentials ("+credentialColumns+", hash) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
		c.ID, c.Kind, c.User, c.Name, c.Session, c.Parent, c.CreatedAt.UnixMilli(), c.ExpiresAt.UnixMilli(), hash)
}

// CredentialByHash finds a credential of one kind that is valid at now.
func (s *Store) CredentialByHash(ctx context.Context, kind string, hash []byte, now time.Time) (Credential, error) {
	return queryOne(ctx, s, scanCredential, "SELECT "+credentialColumns+" FROM credentials WHERE kind = ? AND hash = ? AND expires_at > ?",
		kind, hash, now.UnixMilli())
}

// CredentialByID finds a credential that is valid at now.
func (s *Store) CredentialByID(ctx context.Context, id string, now time.Time) (Credential, error) {
	return queryOne(ctx, s, scanCredential, "SELECT "+credentialColumns+" FROM credentials WHERE id = ? AND expires_at > ?",
		id, now.UnixMilli())
}

// CredentialHash returns the hash of a credential's secret.
func (s *Store) CredentialHash(ctx context.Context, id string) ([]byte, error) {
	return queryOne(ctx, s, func(r row) (hash []byte, err error) {
		err = r.Scan(&hash)
		return hash, err
	}, "SELECT hash FROM credentials WHERE id = ?", id)
}

// Credentials returns a user's credentials of one kind that are valid at now,
// oldest first.
func (s *Store) Credentials(ctx context.Context, user, kind string, now time.Time) ([]Credential, error) {
	return queryAll(ctx, s, scanCredential,
		"SELECT "+credentialColumns+" FROM credentials WHERE user = ? AND kind = ? AND expires_at > ? ORDER BY rowid",
		user, kind, now.UnixMilli())
}

// RemoveCredential deletes one credential, and gives its children to its parent. If several callers remove the
// same credential at once, all but one get ErrNotFound.
func (s *Store) RemoveCredential(ctx context.Context, user, id string) error {
	return transact(ctx, s.db, func(tx *sql.Tx) error { return removeCredential(ctx, tx, user, id) })
}

func removeCredential(ctx context.Context, tx *sql.Tx, user, id string) error {
	var parent string
	err := tx.QueryRowContext(ctx, "DELETE FROM credentials WHERE user = ? AND id = ? RETURNING parent", user, id).Scan(&parent)
	if errors.Is(err, sql.ErrNoRows) {
		return ErrNotFound
	} else if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, "UPDATE credentials SET parent = ? WHERE parent = ?", parent, id)
	return err
}

// RemoveCredentialTree deletes a credential and its descendants, and returns their ids.
func (s *Store) RemoveCredentialTree(ctx context.Context, user, id string) ([]string, error) {
	return queryAll(ctx, s, scanID, `WITH RECURSIVE tree (id) AS (
			SELECT id FROM credentials WHERE user = ? AND id = ?
			UNION SELECT credentials.id FROM credentials JOIN tree ON parent = tree.id)
		DELETE FROM credentials WHERE id IN tree RETURNING id`, user, id)
}

// RemoveCredentials deletes all of a user's credentials of the given kinds, and returns their ids. Their children
// pass to the nearest ancestor that remains.
func (s *Store) RemoveCredentials(ctx context.Context, user string, kinds ...string) (removed []string, err error) {
	list, _ := json.Marshal(kinds) // Strings always encode.
	ids, err := queryAll(ctx, s, scanID,
		"SELECT id FROM credentials WHERE user = ? AND kind IN (SELECT value FROM json_each(?))", user, string(list))
	if err != nil {
		return nil, err
	}
	err = transact(ctx, s.db, func(tx *sql.Tx) error {
		for _, id := range ids {
			if err := removeCredential(ctx, tx, user, id); err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
		}
		return nil
	})
	return ids, err
}

func scanID(r row) (id string, err error) {
	err = r.Scan(&id)
	return id, err
}
