package securitytests

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"database/sql"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/gorilla/websocket"
	_ "modernc.org/sqlite"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// claims returns the contract's five claims for the first session, with
// changes. A nil value removes a claim.
func (c *carrel) claims(changes jwt.MapClaims) jwt.MapClaims {
	claims := jwt.MapClaims{
		"userId": must(c.api.Me(testCtx(c.t)))(c.t).User, "sessionId": c.ready.Session, "projectPath": c.project,
		"iat": time.Now().Unix(), "exp": time.Now().Add(4 * time.Hour).Unix(),
	}
	for name, value := range changes {
		claims[name] = value
		if value == nil {
			delete(claims, name)
		}
	}
	return claims
}

func (c *carrel) sign(changes jwt.MapClaims) string {
	return must(jwt.NewWithClaims(jwt.SigningMethodHS256, c.claims(changes)).SignedString([]byte(jwtSecret)))(c.t)
}

func authMessage(token string) string { return `{"type":"auth","token":"` + token + `"}` }

// dial opens a WebSocket and sends first, if that is not empty.
func (c *carrel) dial(first string) *websocket.Conn {
	c.t.Helper()
	ws, _, err := websocket.DefaultDialer.Dial("ws://"+c.address()+"/ws", nil)
	check(c.t, err)
	c.t.Cleanup(func() { ws.Close() })
	check(c.t, ws.SetReadDeadline(time.Now().Add(waitTimeout)))
	if first != "" {
		check(c.t, ws.WriteMessage(websocket.TextMessage, []byte(first)))
	}
	return ws
}

// authResult returns "auth:ok" if the server accepts the connection, and otherwise the reason for closing it.
func authResult(ws *websocket.Conn) string {
	for {
		var message struct{ Type string }
		err := ws.ReadJSON(&message)
		if closed, ok := errors.AsType[*websocket.CloseError](err); ok && closed.Code == 1008 {
			return closed.Text
		} else if err != nil {
			return err.Error()
		} else if message.Type == "auth:ok" {
			return message.Type
		}
	}
}

func wantAuthResult(t *testing.T, what string, ws *websocket.Conn, want string) {
	t.Helper()
	if got := authResult(ws); got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestEveryCloseReason(t *testing.T) {
	t.Parallel()
	c := serve(t)
	silent := c.dial("")
	bob := must(client.New(c.ready.URL, c.mustCLI("token", "api", "--user", "bob")))(t)
	bobs := must(bob.AddProject(testCtx(t), protocol.NewProject{Name: "b"}))(t)
	second := must(c.api.AddProject(testCtx(t), protocol.NewProject{Name: "second"}))(t)
	signed := func(method jwt.SigningMethod, key any) string {
		return authMessage(must(jwt.NewWithClaims(method, c.claims(nil)).SignedString(key))(t))
	}
	with := func(changes jwt.MapClaims) string { return authMessage(c.sign(changes)) }
	hour := func(n int64) int64 { return time.Now().Unix() + n*3600 }
	good, forged := strings.Split(c.sign(nil), "."), strings.Split(c.sign(jwt.MapClaims{"userId": "bob"}), ".")

	for want, firsts := range map[string]map[string]string{
		"auth:ok": {
			"five claims":      with(nil),
			"an unclean path":  with(jwt.MapClaims{"projectPath": c.project + "/./"}),
			"a shorter life":   with(jwt.MapClaims{"exp": hour(1)}),
			"a further claim":  with(jwt.MapClaims{"iss": "another program"}),
			"the server's own": authMessage(c.mustCLI("token", "--user", "alice")),
		},
		"Authentication required": {
			"another message": `{"type":"ping"}`,
			"not JSON":        "hello",
			"no token":        `{"type":"auth"}`,
			"a number":        `{"type":"auth","token":7}`,
			"a huge message":  authMessage(strings.Repeat("x", 100_000)),
		},
		"Token expired": {"expired": with(jwt.MapClaims{"iat": hour(-5), "exp": hour(-1)})},
		"Invalid token": {
			"garbage":         authMessage("a.b.c"),
			"alg none":        signed(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType),
			"HS512":           signed(jwt.SigningMethodHS512, []byte(jwtSecret)),
			"RS256":           signed(jwt.SigningMethodRS256, must(rsa.GenerateKey(rand.Reader, 2048))(t)),
			"another secret":  signed(jwt.SigningMethodHS256, []byte(jwtSecret+"x")),
			"edited claims":   authMessage(good[0] + "." + forged[1] + "." + good[2]),
			"no exp":          with(jwt.MapClaims{"exp": nil}),
			"no iat":          with(jwt.MapClaims{"iat": nil}),
			"no userId":       with(jwt.MapClaims{"userId": nil}),
			"no sessionId":    with(jwt.MapClaims{"sessionId": nil}),
			"no projectPath":  with(jwt.MapClaims{"projectPath": nil}),
			"a day's life":    with(jwt.MapClaims{"exp": hour(24)}),
			"from the future": with(jwt.MapClaims{"iat": hour(20), "exp": hour(24)}),
			"an API token":    authMessage(c.ready.APIToken),
		},
		"Access denied": {
			"another user's session":   with(jwt.MapClaims{"userId": "bob", "projectPath": bobs.Path}),
			"another user's project":   with(jwt.MapClaims{"userId": "bob", "sessionId": "new"}),
			"another project":          with(jwt.MapClaims{"projectPath": second.Path}),
			"a folder of the host":     with(jwt.MapClaims{"sessionId": "new", "projectPath": "/etc"}),
			"a way out of the project": with(jwt.MapClaims{"sessionId": "new", "projectPath": c.project + "/../" + bobs.ID}),
			"inside the project":       with(jwt.MapClaims{"sessionId": "new", "projectPath": c.project + "/src"}),
		},
	} {
		for what, first := range firsts {
			wantAuthResult(t, what, c.dial(first), want)
		}
	}
	wantAuthResult(t, "silence", silent, "Authentication required")
	if len(c.containers()) != 1 || !c.hasReceipt("connect", "deny") {
		t.Errorf("the containers are %v, or a receipt is missing", c.containers())
	}
}

func TestAnUnknownSessionStartsAndARemovedOneStaysRefused(t *testing.T) {
	t.Parallel()
	c := up(t)
	const chosen = "../../Chosen by the caller"
	first := authMessage(c.sign(jwt.MapClaims{"sessionId": chosen}))
	live := c.dial(first)
	wantAuthResult(t, "a new session", live, "auth:ok")
	made := must(c.api.Session(testCtx(t), chosen))(t)
	_, raw, err := c.engine.ContainerInspectWithRaw(testCtx(t), made.Container, false)
	check(t, err)
	if bytes.Contains(raw, []byte("Chosen")) {
		t.Errorf("the caller's id reached the engine: %s", raw)
	}
	c.mustCLI("session", "rm", chosen)
	wantAuthResult(t, "the live connection", live, "Access denied")
	c.server.stop(t, syscall.SIGKILL)
	c.startUp()
	wantAuthResult(t, "after a restart", c.dial(first), "Access denied")
}

func TestExpiryAndRevocationEndLiveConnections(t *testing.T) {
	t.Parallel()
	c := up(t)
	expiring := c.dial(authMessage(c.sign(jwt.MapClaims{"exp": time.Now().Add(8 * time.Second).Unix()})))
	wantAuthResult(t, "before expiry", expiring, "auth:ok")

	var token protocol.APIToken
	check(t, json.Unmarshal([]byte(c.mustCLI("token", "api", "--json")), &token))
	holder := must(client.New(c.ready.URL, token.Token))(t)
	revoked := c.dial(authMessage(must(holder.SessionToken(testCtx(t), c.ready.Session))(t).Token))
	wantAuthResult(t, "before revocation", revoked, "auth:ok")
	c.mustCLI("token", "revoke", token.ID)
	wantAuthResult(t, "after revocation", revoked, "Invalid token")
	wantAuthResult(t, "after expiry", expiring, "Token expired")
}

func TestAForeignOriginOrHostIsRefusedBeforeTheUpgrade(t *testing.T) {
	t.Parallel()
	c := up(t)
	port := strings.TrimPrefix(c.address(), "127.0.0.1")
	for header, want := range map[[2]string]int{
		{"Origin", "https://evil.example.com"}:           http.StatusForbidden,
		{"Origin", "null"}:                               http.StatusForbidden,
		{"Origin", "http://127.0.0.1:1"}:                 http.StatusForbidden,
		{"Origin", "http://3000-x.ide.localhost" + port}: http.StatusForbidden,
		{"Host", "rebound.example.com" + port}:           http.StatusForbidden,
		{"Origin", "http://ide.localhost" + port}:        http.StatusSwitchingProtocols,
	} {
		ws, resp, _ := websocket.DefaultDialer.Dial("ws://"+c.address()+"/ws", http.Header{header[0]: {header[1]}})
		if resp == nil || resp.StatusCode != want {
			t.Errorf("%s: got %v, want %d", header, resp, want)
		}
		if ws != nil {
			ws.Close()
		}
	}
}

func TestTheSixthSessionIsRefusedUnderConcurrentRequests(t *testing.T) {
	t.Parallel()
	c := up(t)
	sockets := make([]*websocket.Conn, 8)
	for i := range sockets {
		sockets[i] = c.dial("")
	}
	results := make(chan string, 2*len(sockets))
	var racers sync.WaitGroup
	for _, ws := range sockets {
		first := authMessage(c.sign(jwt.MapClaims{"sessionId": rand.Text()}))
		racers.Go(func() {
			_ = ws.WriteMessage(websocket.TextMessage, []byte(first))
			results <- authResult(ws)
		})
		racers.Go(func() {
			_, err := c.api.NewSession(t.Context(), protocol.NewSession{Project: c.project})
			if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code == protocol.CodeSessionLimit {
				results <- "Access denied"
			} else if err == nil {
				results <- "auth:ok"
			}
		})
	}
	racers.Wait()
	close(results)
	counts := map[string]int{}
	for result := range results {
		counts[result]++
	}
	if counts["auth:ok"] != 4 || counts["Access denied"] != 12 || len(c.containers()) != 5 {
		t.Fatalf("got %v and %d containers", counts, len(c.containers()))
	}
	c.mustCLI("session", "stop", c.ready.Session)
	c.mustCLI("session", "new", c.project)
}

func TestServeRefusesAMissingOrShortSecret(t *testing.T) {
	t.Parallel()
	for secret, want := range map[string]string{"": "no JWT secret", strings.Repeat("x", 31): "31 bytes"} {
		got := install(t, "JWT_SECRET="+secret).cli("serve", "--listen", "127.0.0.1:0")
		wantText(t, "the error", got.stderr, want, "32")
		if got.status == 0 {
			t.Error("it started")
		}
	}
}

func TestNoSecretIsLoggedOrStored(t *testing.T) {
	t.Parallel()
	c := up(t, "CARREL_LOG_LEVEL=debug")
	_, ticket, _ := strings.Cut(c.ready.LoginURL, "#")
	resp, err := http.Post(c.ready.URL+"/api/login", "application/json", strings.NewReader(`{"ticket":"`+ticket+`"}`))
	check(t, errors.Join(err, resp.Body.Close()))
	wantAuthResult(t, "the session's token", c.dial(authMessage(c.ready.Token)), "auth:ok")
	wantAuthResult(t, "a token in the wrong place", c.dial(authMessage(c.ready.APIToken)), "Invalid token")
	c.server.stop(t, syscall.SIGINT)

	kept := c.server.stderr.String()
	check(t, filepath.WalkDir(filepath.Join(c.dataDir, "state"), func(path string, entry fs.DirEntry, err error) error {
		if must(entry.Info())(t).Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is open to other users", path)
		}
		if entry.Type().IsRegular() {
			kept += string(must(os.ReadFile(path))(t))
		}
		return err
	}))
	wantText(t, "the log and the state", kept, "msg=serving", c.ready.Session)
	for what, secret := range map[string]string{
		"ticket": ticket, "cookie": resp.Cookies()[0].Value, "API token": c.ready.APIToken,
		"session token": c.ready.Token, "JWT secret": jwtSecret,
	} {
		if strings.Contains(kept, secret) {
			t.Errorf("the %s was kept", what)
		}
	}
}

func TestReceiptsVerifyFindsAnEditAndACutTail(t *testing.T) {
	t.Parallel()
	c := up(t)
	wantText(t, "while the server runs", c.mustCLI("receipts", "verify"), "intact")
	c.server.stop(t, syscall.SIGINT)
	wantText(t, "once it has ended", c.mustCLI("receipts", "verify", "--json"), `"ok":true`)
	db := must(sql.Open("sqlite", filepath.Join(c.dataDir, "state", "carrel.db")))(t)
	defer db.Close()
	for _, step := range [][2]string{
		{"DELETE FROM receipts WHERE seq = (SELECT max(seq) FROM receipts)", "were written"},
		{"UPDATE receipts SET entry = replace(entry, 'local', 'other') WHERE seq = 2", "receipt 2 was altered"},
	} {
		must(db.Exec(step[0]))(t)
		got := c.cli("receipts", "verify")
		wantText(t, step[0], got.stderr, step[1])
		if got.status != 1 {
			t.Errorf("got %+v", got)
		}
	}
}
