package metrics

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/protocol"
)

func scrape(t *testing.T, m *Metrics, header string) (status int, body string) {
	server := httptest.NewServer(m.Handler())
	defer server.Close()
	req, _ := http.NewRequest(http.MethodGet, server.URL+"/metrics", nil)
	name, value, _ := strings.Cut(header, ": ")
	req.Header.Set(name, value)
	if name == "Host" {
		req.Host = value
	}
	reply, err := server.Client().Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text)
}

func TestMetricsCountAndNameNobody(t *testing.T) {
	m := New("v1")
	m.Event(protocol.Receipt{
		User: "alice", Session: "alice", Action: "egress", Verdict: "deny", Reason: "alice", Detail: map[string]string{"host": "alice"},
	})
	m.Alert(protocol.Alert{Kind: protocol.AlertLimits, User: "alice", Last: "alice"})
	m.Gauge("plain", "Help.", "", func() map[string]float64 { return map[string]float64{"": 3} })
	_, got := scrape(t, m, "Accept: text/plain")
	for _, want := range []string{
		`carrel_events_total{action="egress",verdict="deny"} 1`, `carrel_alerts_total{kind="limit_hits"} 1`,
		`carrel_alerts_total{kind="proxy_refusal"} 0`, `carrel_build_info{version="v1"} 1`, "\nplain 3",
	} {
		if !strings.Contains(got, want) || strings.Contains(got, "alice") {
			t.Fatalf("want %s in %s", want, got)
		}
	}
}

func TestAWebPageCannotReadMetrics(t *testing.T) {
	for header, want := range map[string]int{
		"Origin: https://evil.test": 403, "Sec-Fetch-Site: same-site": 403, "Host: rebound.test:9680": 403,
		"Sec-Fetch-Site: none": 200, "Host: localhost:9680": 200, "Host: [::1]:9680": 200,
	} {
		if got, _ := scrape(t, New("v1"), header); got != want {
			t.Errorf("%s: got %d", header, got)
		}
	}
}
