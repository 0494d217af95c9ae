package broker

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/config"
)

func TestEachCallGetsACredentialOfItsOwnFromTheFirstSourceThatFits(t *testing.T) {
	minted := 0
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if id, secret, _ := r.BasicAuth(); id != "carrel" || secret != "made-up" {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"error":"made-up","error_description":"made-up"}`)
			return
		}
		minted++
		fmt.Fprintf(w, `{"access_token":"%d %s %s%s","expires_in":3600}`,
			minted, r.FormValue("grant_type"), r.FormValue("scope"), r.FormValue("subject_token"))
	}))
	defer provider.Close()
	file := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(file, []byte("\ufeffmade-up\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	b := Broker{
		Configured: []config.Credential{
			{Name: "A", User: "bob", File: file},
			{Name: "A", Pack: "p", Command: []string{"/bin/sh", "-c", "echo $CARREL_USER $CARREL_TOOL"}},
			{Name: "FAILS", Command: []string{"/bin/sh", "-c", "echo made-up; echo made-up >&2; exit 3"}},
			{Name: "GRANT", TokenURL: provider.URL, ClientID: "carrel", ClientSecretFile: file, Scopes: []string{"deploy"}},
			{Name: "SWAP", TokenURL: provider.URL, ClientID: "carrel", ClientSecretFile: file, SubjectTokenFile: file},
			{Name: "WRONG", TokenURL: provider.URL, ClientID: "other", ClientSecretFile: file},
		},
		Stored: func(user, name string) (string, error) { return user + "'s " + name, nil },
		Command: func(ctx context.Context, argv ...string) *exec.Cmd {
			return exec.CommandContext(ctx, argv[0], argv[1:]...)
		},
		Client: provider.Client(),
	}
	for _, c := range []struct {
		need Request
		want string
	}{
		{Request{Name: "A", User: "bob", Pack: "p"}, "file:A made-up"},
		{Request{Name: "A", User: "alice", Pack: "p", Tool: "p_t"}, "command:A alice p_t"},
		{Request{Name: "A", User: "alice", Pack: "other"}, "stored:A alice's A"},
		{Request{Name: "GRANT"}, "oauth2:GRANT 1 client_credentials deploy"},
		{Request{Name: "GRANT"}, "oauth2:GRANT 2 client_credentials deploy"},
		{Request{Name: "SWAP"}, "oauth2:SWAP 3 urn:ietf:params:oauth:grant-type:token-exchange made-up"},
	} {
		if value, err := b.Resolve(t.Context(), c.need); err != nil || b.ID(c.need)+" "+value != c.want {
			t.Errorf("%+v: got %s %q, %v", c.need, b.ID(c.need), value, err)
		}
	}
	for name, want := range map[string]string{"FAILS": "exit status 3", "WRONG": "answered 401"} {
		_, err := b.Resolve(t.Context(), Request{Name: name})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "made-up") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
