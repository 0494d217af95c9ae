package login_test

import (
	"crypto/ed25519"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/carrel-dev/carrel/server/internal/identity/login"
	"github.com/carrel-dev/carrel/server/internal/identity/login/logintest"
)

type (
	claims = map[string]any
	answer = logintest.Answer
)

func begin(t *testing.T, p *logintest.Provider, with answer) (a login.Attempt, code string) {
	t.Helper()
	a = login.NewAttempt()
	page, err := p.Client.Start(t.Context(), a, false)
	if err != nil {
		t.Fatal(err)
	}
	back := p.Visit(page, with)
	if state := back.Get("state"); !a.Began(state) || login.NewAttempt().Began(state) || a.Began("") || strings.Contains(page, string(a)) {
		t.Fatalf("the state of %s", page)
	}
	return a, back.Get("code")
}

func TestOIDCNamesTheUser(t *testing.T) {
	for name, c := range map[string]struct {
		answer
		claim, want string
		public      bool
	}{
		"by email":        {claim: "email", want: "alice@example.com"},
		"a public client": {claim: "email", want: "alice@example.com", public: true},
		"by subject":      {claim: "sub", want: "A@B", answer: answer{Claims: claims{"sub": "A@B", "email_verified": false}}},
		"two audiences":   {claim: "sub", want: "A1", answer: answer{Claims: claims{"aud": []string{"carrel", "other"}, "azp": "carrel"}}},
		"from userinfo": {claim: "email", want: "b@example.com", answer: answer{
			Claims: claims{"email": nil}, UserInfo: claims{"sub": "A1", "email": "b@example.com", "email_verified": "true"},
		}},
	} {
		p := logintest.New(t, time.Now)
		if p.Client.Claim = c.claim; c.public {
			p.Client.ClientSecret = ""
		}
		a, code := begin(t, p, c.answer)
		if got, err := p.Client.Finish(t.Context(), a, code); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestOIDCRefusesABadAnswer(t *testing.T) {
	_, otherKey, _ := ed25519.GenerateKey(nil)
	signed := func(method jwt.SigningMethod, key any) answer {
		return answer{Sign: func(c jwt.MapClaims) (string, error) { return jwt.NewWithClaims(method, c).SignedString(key) }}
	}
	p := logintest.New(t, time.Now)
	for _, c := range []struct {
		want string
		answer
	}{
		{"signature", signed(jwt.SigningMethodEdDSA, otherKey)},
		{"algorithm", signed(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType)},
		{"algorithm", signed(jwt.SigningMethodHS256, []byte(logintest.Secret))},
		{"malformed", answer{Sign: func(jwt.MapClaims) (string, error) { return "", nil }}},
		{"audience", answer{Claims: claims{"aud": "other"}}},
		{"another client", answer{Claims: claims{"aud": []string{"carrel", "other"}, "azp": "other"}}},
		{"different provider", answer{Claims: claims{"iss": "https://other.example"}}},
		{"another login", answer{Claims: claims{"nonce": "other"}}},
		{"another login", answer{Claims: claims{"nonce": nil}}},
		{"expired", answer{Claims: claims{"exp": time.Now().Add(-time.Minute).Unix()}}},
		{"expired", answer{Claims: claims{"exp": nil}}},
		{"not verified", answer{Claims: claims{"email_verified": false}}},
		{"not verified", answer{Claims: claims{"email_verified": "false"}}},
		{"not verified", answer{Claims: claims{"email_verified": []bool{true}}}},
		{"not verified", answer{Claims: claims{"email": nil}, UserInfo: claims{"sub": "A1", "email": "b@example.com"}}},
		{"another user", answer{
			Claims: claims{"email": nil}, UserInfo: claims{"sub": "B2", "email": "b@example.com", "email_verified": true},
		}},
		{"did not give it", answer{Claims: claims{"email_verified": nil}}},
		{"no claim", answer{Claims: claims{"email": 7}}},
	} {
		a, code := begin(t, p, c.answer)
		name, err := p.Client.Finish(t.Context(), a, code)
		if name != "" || err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), logintest.Secret) {
			t.Errorf("%+v: got %q and %v, want %s", c.answer, name, err, c.want)
		}
	}
}

func TestAStolenCodeIsOfNoUse(t *testing.T) {
	p := logintest.New(t, time.Now)
	_, code := begin(t, p, answer{})
	_, err := p.Client.Finish(t.Context(), login.NewAttempt(), code)
	if err == nil || !strings.Contains(err.Error(), "invalid_grant") || strings.Contains(err.Error(), logintest.Secret) {
		t.Errorf("got %v", err)
	}
}

func TestAProviderThatIsDownFloodsNeitherItselfNorTheLog(t *testing.T) {
	var asked atomic.Int32
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		http.Error(w, strings.Repeat("down ", 10_000), http.StatusBadGateway)
	}))
	defer down.Close()
	now := time.Now()
	o := login.OIDC{Issuer: down.URL, Client: down.Client(), Now: func() time.Time { return now }}
	for range 20 {
		_, err := o.Start(t.Context(), login.NewAttempt(), false)
		if err == nil || len(err.Error()) > 500 || !strings.Contains(err.Error(), "502") {
			t.Fatalf("got %.600v", err)
		}
		now = now.Add(200 * time.Millisecond)
	}
	if asked.Load() != 2 {
		t.Errorf("it was asked %d times", asked.Load())
	}
}
