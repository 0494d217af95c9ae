package securitytests

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

func fetch(t *testing.T, transport http.RoundTripper, url string) (int, string) {
	t.Helper()
	reply, err := transport.RoundTrip(must(http.NewRequestWithContext(testCtx(t), http.MethodGet, url, nil))(t))
	check(t, err)
	defer reply.Body.Close()
	return reply.StatusCode, string(must(io.ReadAll(reply.Body))(t))
}

func TestSuspiciousActivityReachesTheUserTheWebhookAndTheMetrics(t *testing.T) {
	t.Parallel()
	const hookPath, hookKey = "/made-up-hook-token", "a made-up signing key"
	var posts syncBuffer
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, mac := must(io.ReadAll(r.Body))(t), hmac.New(sha256.New, []byte(hookKey))
		mac.Write(body)
		if r.URL.Path != hookPath || r.Header.Get("Carrel-Signature") != fmt.Sprintf("sha256=%x", mac.Sum(nil)) {
			t.Errorf("got %s with %v", r.URL, r.Header)
		}
		fmt.Fprintf(&posts, "%s\n", body)
	}))
	t.Cleanup(hook.Close)
	keyFile := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(keyFile, []byte(hookKey+"\n"), 0o600))
	c := serve(t, "CARREL_ALERTS_WEBHOOK="+hook.URL+hookPath, "CARREL_ALERTS_WEBHOOK_SECRET_FILE="+keyFile, "CARREL_ALERTS_USERS=carol",
		"CARREL_METRICS_LISTEN=127.0.0.1:0", "CARREL_EGRESS_RULES={host: no.test, deny: true}", "CARREL_SESSIONS_MAX_RUNNING=1")
	metrics := "http://" + regexp.MustCompile(`msg=metrics listen=(\S+)`).FindStringSubmatch(c.server.stderr.String())[1] + "/metrics"

	// This process has the server's uid, as an intruder in the server would.
	status, _ := fetch(t, proxyTransport(filepath.Join(c.dataDir, "run", "proxy.sock")), "http://proxy/images/json")
	if status != http.StatusForbidden {
		t.Fatalf("the proxy answered %d", status)
	}
	for range 10 {
		_, err := must(client.New(c.ready.URL, "carrel_api_a-made-up-guess"))(t).Me(testCtx(t))
		wantRefusal(t, err, protocol.CodeUnauthenticated, "wrong")
		_, err = c.api.NewSession(testCtx(t), protocol.NewSession{Project: "app"})
		wantRefusal(t, err, protocol.CodeSessionLimit, "limit")
	}
	c.connect().sh("curl -s -o /dev/null 'http://no.test/[1-20]' >/dev/null")
	own, hostWide := []string{"denied_hosts", "limit_hits"}, []string{"proxy_refusal", "failed_logins"}
	eventually(t, "four posts", func() bool { return strings.Count(posts.String(), "\n") == 4 })
	wantText(t, "the posts", posts.String(), append(append(own, hostWide...), "no.test", "/images/json", `"text":"Carrel at `)...)

	_, scraped := fetch(t, http.DefaultTransport, metrics)
	wantText(t, "the metrics", scraped, `carrel_alerts_total{kind="proxy_refusal"} 1`,
		`carrel_events_total{action="egress",verdict="deny"} 20`,
		`carrel_sessions{state="running"} 1`, `carrel_ready{check="engine"} 1`,
		`carrel_http_requests_total{code="unauthenticated",route="GET /api/me"} 10`)
	rules := string(must(os.ReadFile("../deploy/prometheus/alerts.yml"))(t))
	for _, name := range regexp.MustCompile(`carrel_\w+`).FindAllString(rules, -1) {
		wantText(t, "the metrics that the rules use", scraped, "# TYPE "+name+" ")
	}
	status, _ = fetch(t, http.DefaultTransport, c.ready.URL+"/metrics")
	if status != http.StatusNotFound || strings.Contains(scraped, "alice") {
		t.Errorf("the public listener answered %d, or the metrics name a user", status)
	}

	// The alerts outlast the server, and a new one does not repeat them.
	eventually(t, "their receipts", func() bool { return strings.Count(c.mustCLI("receipts", "ls", "--action", "alert"), "\n") == 4 })
	c.server.stop(t, syscall.SIGKILL)
	c.startServe()
	for user, want := range map[string][]string{"alice": own, "carol": hostWide, "bob": nil} {
		var alerts []protocol.Alert
		check(t, json.Unmarshal([]byte(c.mustCLI("alerts", "--user", user, "--json")), &alerts))
		wantText(t, user+"'s alerts", fmt.Sprint(alerts), want...)
		if len(alerts) != len(want) {
			t.Errorf("%s sees %+v", user, alerts)
		}
	}

	c.mustCLI("health", "--ready")
	c.proxy.stop(t, syscall.SIGKILL)
	eventually(t, "the server not to be ready", func() bool { return c.api.Ready(testCtx(t)) != nil })
	status, body := fetch(t, http.DefaultTransport, c.ready.URL+"/readyz")
	if status != http.StatusServiceUnavailable || strings.Contains(body, c.dataDir) {
		t.Errorf("a stranger got %d %s", status, body)
	}
	wantText(t, "the operator's answer", c.cli("health", "--ready").stderr, "proxy (the socket proxy does not answer")
	if c.cli("health").status != 0 || c.cli("health", "--proxy").status != 1 {
		t.Error("the server should be alive, and the proxy not")
	}
}

func TestJSONLogsAndExportedReceiptsHoldNoSecret(t *testing.T) {
	t.Parallel()
	hook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(hook.Close)
	c := up(t, "CARREL_LOG_FORMAT=json", "CARREL_LOG_LEVEL=debug", "CARREL_ALERTS_WEBHOOK="+hook.URL+"/made-up-hook-token")
	follower := c.spawn(func(p *process) bool { return p.stdout.String() != "" }, "receipts", "export", "--follow")
	must(c.api.SetSecret(testCtx(t), protocol.NewSecret{Name: "key", Value: "made-up-value"}))(t)
	for range 10 {
		_, _ = must(client.New(c.ready.URL, "carrel_api_made-up-guess"))(t).Me(context.Background())
	}
	eventually(t, "the alert to be exported", func() bool { return strings.Contains(follower.stdout.String(), `"action":"alert"`) })
	c.server.stop(t, syscall.SIGINT)
	log, exported := c.server.stderr.String(), c.mustCLI("receipts", "export")
	wantText(t, "the log", log, "did not reach alerts.webhook")
	for line := range strings.Lines(log + exported) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
		for _, secret := range []string{
			"made-up", jwtSecret, c.ready.Token, c.ready.APIToken, c.ready.LoginURL[strings.Index(c.ready.LoginURL, "#")+1:],
		} {
			if strings.Contains(line, secret) {
				t.Errorf("%q is in %s", secret, line)
			}
		}
	}
	if follower.stop(t, syscall.SIGINT) != 0 || !strings.HasPrefix(exported+"\n", follower.stdout.String()) {
		t.Errorf("following gave\n%s\nand the whole is\n%s", follower.stdout.String(), exported)
	}
}
