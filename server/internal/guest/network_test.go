//go:build linux

package guest_test

import (
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/guest"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
)

func TestAToolThatTheServerAsksIsNotLookedForBesideTheGitShim(t *testing.T) {
	scratch := t.TempDir()
	env := []string{"PATH=" + scratch + "/git/bin:/usr/bin:/bin"}
	s := newSandbox(t, guest.Options{Resolver: "127.0.0.1:0", Scratch: scratch, Env: env})
	said, err := guestclient.Call(t.Context(), guestclient.On(s.link), link.RunImageTool{Argv: []string{"printenv", "PATH"}}, time.Minute)
	s.must(err)
	if said.Text != "/usr/bin:/bin\n" {
		t.Errorf("its PATH is %q", said.Text)
	}
}
