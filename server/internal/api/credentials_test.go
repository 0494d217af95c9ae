package api

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/identity/auth"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestALoginOutlastsTheLoginsThatInvitedItButNoAPIToken(t *testing.T) {
	f := newFixture(t)
	ids, headers := map[string]string{}, map[string]string{}
	issue := func(name string, kind auth.Kind, parent string, lifetime time.Duration) {
		c, secret, err := f.server.Auth.Issue(t.Context(), kind, store.Credential{User: "alice", Name: name, Parent: ids[parent]}, lifetime)
		testenv.Check(t, err)
		if ids[name], headers[name] = c.ID, bearer(secret); kind == auth.Login {
			headers[name] = cookie(secret)
		}
	}
	const long = 1000 * time.Hour
	issue("token", auth.API, "", long)
	issue("laptop", auth.Login, "token", long)
	issue("laptop's token", auth.API, "laptop", long)
	issue("expired", auth.Login, "laptop", time.Hour)
	issue("tablet", auth.Login, "expired", long)
	issue("phone", auth.Login, "expired", long)
	issue("phone's token", auth.API, "phone", long)
	f.Advance(time.Hour)

	var listed []protocol.APIToken
	testenv.Check(t, json.Unmarshal([]byte(f.want(http.StatusOK, "GET /api/tokens", "", headers["phone"]).body), &listed))
	parents := map[string]string{
		"laptop": "token", "laptop's token": "laptop", "tablet": "laptop", "phone": "laptop", "phone's token": "phone",
	}
	for _, token := range listed {
		if len(listed) != 6 || token.Parent != ids[parents[token.Name]] || token.EndsCurrent != (token.Name == "token") {
			t.Errorf("got %+v among %d", token, len(listed))
		}
	}

	stands := func(status int, names ...string) {
		t.Helper()
		for _, name := range names {
			f.want(status, "GET /api/me", "", headers[name])
		}
	}
	f.want(http.StatusNoContent, "DELETE /api/tokens/"+ids["laptop"], "", ownOrigin, headers["phone"])
	stands(http.StatusOK, "token", "phone", "phone's token")
	stands(http.StatusUnauthorized, "laptop", "laptop's token", "tablet")

	f.want(http.StatusNoContent, "DELETE /api/tokens/"+ids["token"], "", ownOrigin, headers["phone"])
	stands(http.StatusUnauthorized, "token", "phone", "phone's token")
}
