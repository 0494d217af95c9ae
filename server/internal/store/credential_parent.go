package store

import "context"

// SetCredentialParent changes the parent of a credential, whose descendants move with it. The parent may be empty.
func (s *Store) SetCredentialParent(ctx context.Context, user, id, parent string) error {
	return s.exec(ctx, "UPDATE credentials SET parent = ? WHERE user = ? AND id = ?", parent, user, id)
}
