package auth_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
)

func mint(t *testing.T, a *auth.Authority) string {
	return testenv.Must(a.Mint(auth.Claims{UserID: "alice", SessionID: "s", ProjectPath: "/p"}, nil))(t).Token
}

func TestRotationLogsNobodyOutAndTheOldKeyEnds(t *testing.T) {
	old, r := newAuthority(t)
	_, login := issue(t, old, auth.Login, 100*time.Hour)
	rotated := testenv.Must(auth.New(bytes.Repeat([]byte("n"), auth.MinSecret), r.Store, r.Now))(t)
	accepts := func(a, signer *auth.Authority, want bool) {
		t.Helper()
		if _, err := a.Verify(t.Context(), mint(t, signer)); (err == nil) != want {
			t.Errorf("got %v", err)
		}
	}
	accepts(rotated, old, false)
	if err := rotated.AlsoAccept([]byte("short"), r.Now()); err == nil || !strings.Contains(err.Error(), "JWT_PREVIOUS_SECRET") {
		t.Errorf("a short previous secret: %v", err)
	}
	testenv.Check(t, rotated.AlsoAccept(bytes.Repeat([]byte("k"), auth.MinSecret), r.Now()))
	r.Advance(auth.RotationGrace - time.Second)
	accepts(rotated, old, true)
	accepts(old, rotated, false)
	if keys := rotated.Keys("a"); len(keys) != 2 || !bytes.Equal(keys[1], old.Keys("a")[0]) || bytes.Equal(keys[1], old.Keys("b")[0]) {
		t.Errorf("got %x", keys)
	}
	r.Advance(time.Second)
	accepts(rotated, old, false)
	accepts(rotated, rotated, true)
	if len(rotated.Keys("a")) != 1 {
		t.Error("the old secret still derives a key")
	}
	testenv.Must(rotated.Check(t.Context(), auth.Login, login))(t)
}

func TestAUserTakenOffTheListLosesEveryCredential(t *testing.T) {
	a, _ := newAuthority(t)
	token, secrets := mint(t, a), map[auth.Kind]string{}
	for _, kind := range []auth.Kind{auth.Ticket, auth.Login, auth.API} {
		_, secrets[kind] = issue(t, a, kind, time.Hour)
	}
	a.Admits = func(user string) bool { return user != "alice" }
	for kind, secret := range secrets {
		_, _, issuing := a.Issue(t.Context(), kind, store.Credential{User: "alice"}, time.Hour)
		if _, err := a.Check(t.Context(), kind, secret); !errors.Is(err, auth.ErrInvalid) || issuing == nil {
			t.Errorf("a %s: got %v, and for a new one %v", kind, err, issuing)
		}
	}
	if _, err := a.Verify(t.Context(), token); !errors.Is(err, auth.ErrInvalid) {
		t.Errorf("a session token: %v", err)
	}
}
