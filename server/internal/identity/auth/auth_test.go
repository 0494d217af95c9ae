package auth_test

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
)

func newAuthority(t *testing.T) (*auth.Authority, *testenv.Env) {
	r := testenv.New(t)
	return testenv.Must(auth.New([]byte(strings.Repeat("k", auth.MinSecret)), r.Store, r.Now))(t), r
}

func issue(t *testing.T, a *auth.Authority, kind auth.Kind, lifetime time.Duration) (store.Credential, string) {
	credential, secret, err := a.Issue(t.Context(), kind, store.Credential{User: "alice"}, lifetime)
	testenv.Check(t, err)
	return credential, secret
}

func TestAShortSecretIsRefused(t *testing.T) {
	if _, err := auth.New(make([]byte, auth.MinSecret-1), nil, time.Now); err == nil {
		t.Error("31 bytes were accepted")
	}
}

func TestACredentialIsOfOneKindAndExpires(t *testing.T) {
	a, r := newAuthority(t)
	kinds := []auth.Kind{auth.Ticket, auth.Login, auth.API}
	for _, kind := range kinds {
		_, secret := issue(t, a, kind, time.Hour)
		for _, as := range kinds {
			if _, err := a.Check(t.Context(), as, secret); (err == nil) != (as == kind) {
				t.Errorf("a %s as a %s: %v", kind, as, err)
			}
		}
		r.Advance(time.Hour)
		if _, err := a.Check(t.Context(), kind, secret); !errors.Is(err, auth.ErrInvalid) {
			t.Errorf("an expired %s: %v", kind, err)
		}
	}
}

func TestATicketIsRedeemedOnce(t *testing.T) {
	a, _ := newAuthority(t)
	_, secret := issue(t, a, auth.Ticket, time.Hour)
	var redeemed atomic.Int32
	var racers sync.WaitGroup
	for range 20 {
		racers.Go(func() {
			if _, err := a.Redeem(t.Context(), secret); err == nil {
				redeemed.Add(1)
			}
		})
	}
	racers.Wait()
	if redeemed.Load() != 1 {
		t.Errorf("it was redeemed %d times", redeemed.Load())
	}
}

func TestASessionTokenEndsWithItsCredential(t *testing.T) {
	a, r := newAuthority(t)
	login, _ := issue(t, a, auth.Login, time.Hour)
	token := testenv.Must(a.Mint(auth.Claims{UserID: "alice", SessionID: "s", ProjectPath: "/p"}, &login))(t)
	if !token.ExpiresAt.Equal(r.Now().Add(time.Hour)) {
		t.Errorf("it lasts until %v, and the login until %v", token.ExpiresAt, login.ExpiresAt)
	}
	claims := testenv.Must(a.Verify(t.Context(), token.Token))(t)
	if err := a.Revoke(t.Context(), "bob", login.ID); !errors.Is(err, auth.ErrInvalid) {
		t.Errorf("another user's revocation: %v", err)
	}
	testenv.Check(t, a.Revoke(t.Context(), "alice", login.ID))
	if _, err := a.Verify(t.Context(), token.Token); !errors.Is(err, auth.ErrInvalid) {
		t.Errorf("Verify: %v", err)
	}
	if _, err := a.OnRevoke(t.Context(), claims, func() {}); !errors.Is(err, auth.ErrInvalid) {
		t.Errorf("a revocation between Verify and OnRevoke was missed: %v", err)
	}
}
