package auth

import (
	"context"
	"iter"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
)

// Lineage holds a user's credentials by id. It includes those that have expired
// but are still stored, since a revocation passes through them.
type Lineage map[string]store.Credential

// Lineage returns the user's credentials that can be the parent of another.
func (a *Authority) Lineage(ctx context.Context, user string) (Lineage, error) {
	lineage := Lineage{}
	// Only these kinds can make another credential.
	for _, kind := range []Kind{API, Login} {
		some, err := a.db.Credentials(ctx, user, string(kind), time.UnixMilli(0))
		if err != nil {
			return nil, err
		}
		for _, c := range some {
			lineage[c.ID] = c
		}
	}
	return lineage, nil
}

// Ancestors yields the credentials that c descends from, its parent first.
func (l Lineage) Ancestors(c store.Credential) iter.Seq[store.Credential] {
	return func(yield func(store.Credential) bool) {
		parent, ok := l[c.Parent]
		for ok && yield(parent) {
			parent, ok = l[parent.Parent]
		}
	}
}

// EndsAsker reports, for each ancestor of the credential with the id asker, whether asker would end itself by revoking that
// ancestor. A login survives revoking the logins that invited it, as it does when they log out. Nothing survives the
// revocation of an API token among its ancestors, so a leaked token cannot be traded for a login.
func (l Lineage) EndsAsker(asker string) map[string]bool {
	ends, onlyLogins := map[string]bool{}, l[asker].Kind == string(Login)
	for ancestor := range l.Ancestors(l[asker]) {
		onlyLogins = onlyLogins && ancestor.Kind == string(Login)
		ends[ancestor.ID] = !onlyLogins
	}
	return ends
}

// RevokeAs is Revoke at the request of the credential with the id asker. If asker survives the revocation, so does every
// credential that was made with asker.
func (a *Authority) RevokeAs(ctx context.Context, user, id, asker string) error {
	a.issueMu.Lock()
	defer a.issueMu.Unlock()
	lineage, err := a.Lineage(ctx, user)
	if err != nil {
		return err
	}
	if ends, isAncestor := lineage.EndsAsker(asker)[id]; isAncestor && !ends {
		if err := a.db.SetCredentialParent(context.WithoutCancel(ctx), user, asker, lineage[id].Parent); err != nil {
			return err
		}
	}
	return a.revoke(ctx, user, id)
}
