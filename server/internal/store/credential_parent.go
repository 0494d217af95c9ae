package store

import "context"

// SetCredentialParent moves a credential, with all that descends from it, under another or under none.
func (s *Store) SetCredentialParent(ctx context.Context, user, id, parent string) error {
	return s.exec(ctx, "UPDATE credentials SET parent = ? WHERE user = ? AND id = ?", parent, user, id)
}
