package securitytests

import (
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestRotatingTheKeyLogsNobodyOut(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "jwt-secret")
	check(t, os.WriteFile(file, []byte(jwtSecret+"\r\n"), 0o640))
	c := serve(t, "JWT_SECRET=", "CARREL_JWT_SECRET_FILE="+file)
	c.runApp(c.ready.Session, "127.0.0.1,3000")
	old, preview := c.mustCLI("token", "--user", "alice"), c.openPreview(c.api, c.ready.Session, 3000)
	restart := func() {
		c.server.stop(t, syscall.SIGTERM)
		c.startServe()
		c.awaitState(protocol.StateRunning)
	}
	works := func(token string) bool {
		_, err := must(client.New(c.ready.URL, token))(t).Me(testCtx(t))
		return err == nil
	}

	c.mustCLI("key", "rotate")
	restart()
	fresh := c.mustCLI("token", "--user", "alice")
	preview.want(http.StatusOK, "/")
	if !works(old) || !works(fresh) || must(os.Stat(file))(t).Mode() != 0o640 {
		t.Fatal("a token was refused, or the file's mode changed")
	}
	longAgo := time.Now().Add(-25 * time.Hour)
	check(t, os.Chtimes(file+".previous", longAgo, longAgo))
	restart()
	preview.want(http.StatusUnauthorized, "/")
	if works(old) || !works(fresh) {
		t.Fatal("a day later, the old key is accepted or the new one is not")
	}
	c.mustCLI("key", "rotate", "--leaked")
	restart()
	if works(fresh) || !works(c.ready.APIToken) {
		t.Fatal("a leaked key is accepted, or an API token is not")
	}
}
