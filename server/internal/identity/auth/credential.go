package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/base/ids"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Kind is what a stored credential is for. A credential of one kind is never accepted as another kind.
type Kind string

// The kinds of stored credential.
const (
	// Ticket is the single-use secret of a login link.
	Ticket Kind = "ticket"
	// Login is the value of a browser's cookie.
	Login Kind = "login"
	// API is a bearer token for programs.
	API Kind = "api"
	// MCP and MCPRead are bearer tokens for agents, one for each tier.
	MCP     Kind = "mcp"
	MCPRead Kind = "mcp-read"
	// cutoff marks when a user signed out everywhere. It ends the earlier session tokens and previews that were obtained
	// without a stored credential. Nobody has its secret, and a user has at most one.
	cutoff Kind = "cutoff"
)

// TicketLifetime is how long a login link works.
const TicketLifetime = 30 * time.Minute

// cutoffLifetime is effectively unlimited, because previews that are opened after a cutoff end when it does.
const cutoffLifetime = 100 * 365 * 24 * time.Hour

var errNotAdmitted = fmt.Errorf("%w: its user is not in login.users", ErrInvalid)

// maxCredentials bounds a user's live credentials of each kind.
const maxCredentials = 1000

// Has reports whether secret has this kind's prefix. It does not check that the secret is genuine.
func (k Kind) Has(secret string) bool { return strings.HasPrefix(secret, k.prefix()) }

func (k Kind) prefix() string { return "carrel_" + string(k) + "_" }

func hash(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

// Issue stores a credential with the user, name, session and parent of c. It returns the credential and its secret, which
// cannot be retrieved later. A credential whose parent is an API token expires no later than that token.
func (a *Authority) Issue(ctx context.Context, kind Kind, c store.Credential, lifetime time.Duration) (store.Credential, string, error) {
	if !a.Admits(c.User) {
		return c, "", protocol.Errorf(protocol.CodeForbidden,
			"the user %q is not in login.users: name another with --user, or add them and restart the server", c.User)
	}
	a.issueMu.Lock()
	defer a.issueMu.Unlock()
	return a.issue(ctx, kind, c, lifetime)
}

// issue is Issue for a caller that holds a.issueMu.
func (a *Authority) issue(ctx context.Context, kind Kind, c store.Credential, lifetime time.Duration) (store.Credential, string, error) {
	existing, err := a.List(ctx, c.User, kind)
	if err != nil {
		return c, "", err
	}
	if len(existing) >= maxCredentials {
		return c, "", protocol.Errorf(protocol.CodeLimit,
			"you have %d %s credentials, which is the limit: revoke some or let them expire", len(existing), kind)
	}
	c.ID, c.Kind = ids.New(), string(kind)
	c.CreatedAt = a.now().UTC().Truncate(time.Second)
	c.ExpiresAt = c.CreatedAt.Add(lifetime)
	if c.Parent != "" {
		parent, err := a.db.CredentialByID(ctx, c.Parent, a.now())
		if err != nil {
			return c, "", invalidIfMissing(err)
		}
		if parent.Kind == string(API) && parent.ExpiresAt.Before(c.ExpiresAt) {
			c.ExpiresAt = parent.ExpiresAt
		}
	}
	secret := kind.prefix()
	if kind.isMCP() {
		secret += c.ID + "_"
	}
	secret += strings.ToLower(rand.Text() + rand.Text())
	return c, secret, a.db.AddCredential(ctx, c, hash(secret))
}

// Check returns the live credential of this kind that secret belongs to.
func (a *Authority) Check(ctx context.Context, kind Kind, secret string) (store.Credential, error) {
	c, err := a.db.CredentialByHash(ctx, string(kind), hash(secret), a.now())
	if err == nil && !a.Admits(c.User) {
		return store.Credential{}, errNotAdmitted
	}
	return c, invalidIfMissing(err)
}

// Redeem uses up a ticket. If several callers redeem it at once, only one succeeds.
func (a *Authority) Redeem(ctx context.Context, secret string) (store.Credential, error) {
	ticket, err := a.Check(ctx, Ticket, secret)
	if err != nil {
		return ticket, err
	}
	return ticket, a.End(ctx, ticket.User, ticket.ID)
}

// List returns a user's live credentials of one kind.
func (a *Authority) List(ctx context.Context, user string, kind Kind) ([]store.Credential, error) {
	return a.db.Credentials(ctx, user, string(kind), a.now())
}

// End ends one credential and its session tokens, as logging out does.
func (a *Authority) End(ctx context.Context, user, id string) error {
	a.issueMu.Lock()
	defer a.issueMu.Unlock()
	err := a.db.RemoveCredential(context.WithoutCancel(ctx), user, id)
	if err == nil {
		a.notifyEnded(user, id)
	}
	return invalidIfMissing(err)
}

// Revoke ends a credential that is not trusted any more. Unlike End, it also ends every link, login and token that was made
// with the credential, directly or indirectly.
func (a *Authority) Revoke(ctx context.Context, user, id string) error {
	a.issueMu.Lock()
	defer a.issueMu.Unlock()
	return a.revoke(ctx, user, id)
}

// revoke is Revoke for a caller that holds a.issueMu.
func (a *Authority) revoke(ctx context.Context, user, id string) error {
	removed, err := a.db.RemoveCredentialTree(context.WithoutCancel(ctx), user, id)
	if err == nil && len(removed) == 0 {
		return ErrInvalid
	}
	a.notifyEnded(user, removed...)
	return err
}

// EndAll ends a user's logins and login links. If tokens is set, it ends all the user's other credentials too.
func (a *Authority) EndAll(ctx context.Context, user string, tokens bool) error {
	a.issueMu.Lock()
	defer a.issueMu.Unlock()
	ctx, kinds := context.WithoutCancel(ctx), []string{string(Login), string(Ticket)}
	if tokens {
		kinds = append(kinds, string(API), string(MCP), string(MCPRead), string(cutoff))
	}
	removed, err := a.db.RemoveCredentials(ctx, user, kinds...)
	if err == nil && tokens {
		_, _, err = a.issue(ctx, cutoff, store.Credential{User: user}, cutoffLifetime)
		removed = append(removed, "")
	}
	a.notifyEnded(user, removed...)
	return err
}

// Epoch returns the id to pass to WhileValid for access that a user is given without a stored credential. That access ends
// at the next EndAll that includes tokens.
func (a *Authority) Epoch(ctx context.Context, user string) (string, error) {
	cutoffs, err := a.List(ctx, user, cutoff)
	if len(cutoffs) == 0 {
		return "", err
	}
	return cutoffs[0].ID, err
}

// notifyEnded calls and removes the watches on credentials that have ended.
func (a *Authority) notifyEnded(user string, credentials ...string) {
	a.watchMu.Lock()
	defer a.watchMu.Unlock()
	for w := range a.watches {
		if w.user == user && slices.Contains(credentials, w.credential) {
			delete(a.watches, w)
			w.revoked()
		}
	}
}

type watch struct {
	user, credential string
	revoked          func() // Runs under watchMu.
}

// OnRevoke calls revoked, in its own goroutine, if the credential behind a session token is revoked before stop is called.
// It fails if the credential has already been revoked.
func (a *Authority) OnRevoke(ctx context.Context, claims Claims, revoked func()) (stop func(), err error) {
	return a.watch(ctx, claims, func() { go revoked() })
}

// WhileValid returns a context that is cancelled when the user's credential with the id via is ended or revoked, before the
// call that ends the credential returns. It fails if the credential has already ended.
func (a *Authority) WhileValid(ctx context.Context, user, via string) (context.Context, error) {
	ctx, cancel := context.WithCancel(ctx)
	stop, err := a.watch(ctx, Claims{UserID: user, Via: via}, cancel)
	if err != nil {
		cancel()
		return nil, err
	}
	context.AfterFunc(ctx, stop)
	return ctx, nil
}

func (a *Authority) watch(ctx context.Context, claims Claims, revoked func()) (stop func(), err error) {
	w := &watch{claims.UserID, claims.Via, revoked}
	stop = func() {
		a.watchMu.Lock()
		defer a.watchMu.Unlock()
		delete(a.watches, w)
	}
	a.watchMu.Lock()
	a.watches[w] = struct{}{}
	a.watchMu.Unlock()
	if err := a.checkVia(ctx, claims); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

func invalidIfMissing(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return ErrInvalid
	}
	return err
}
