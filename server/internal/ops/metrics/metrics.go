// Package metrics counts what the server does, for Prometheus. No label names a user,
// a project or a host.
package metrics

import (
	"net"
	"net/http"
	"net/url"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/carrel-dev/carrel/server/internal/ops/alert"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Metrics holds the counters.
type Metrics struct {
	registry                 *prometheus.Registry
	events, requests, alerts *prometheus.CounterVec
	// ReceiptFailures counts the receipts that could not be written.
	ReceiptFailures prometheus.Counter
	// WebhookFailures counts the alerts that were not delivered.
	WebhookFailures prometheus.Counter
}

// New returns counters at zero.
func New(version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &Metrics{
		registry:        registry,
		events:          counter("carrel_events_total", "Audited events, including repeats merged into one receipt.", "action", "verdict"),
		requests:        counter("carrel_http_requests_total", "Requests, by route and by error code or ok.", "route", "code"),
		alerts:          counter("carrel_alerts_total", "Alerts raised.", "kind"),
		ReceiptFailures: counter("carrel_receipt_failures_total", "Receipts that could not be written.").WithLabelValues(),
		WebhookFailures: counter("carrel_webhook_failures_total", "Alerts that did not reach the webhook.").WithLabelValues(),
	}
	// An alert rule sees no increase in a series that starts at 1.
	for _, kind := range alert.Kinds() {
		m.alerts.WithLabelValues(string(kind))
	}
	m.events.WithLabelValues("container.die", "event")
	m.events.WithLabelValues("container.start", "deny")
	m.Gauge("carrel_build_info", "The server's version.", "version", func() map[string]float64 { return map[string]float64{version: 1} })
	return m
}

// Event counts the event that a receipt records.
func (m *Metrics) Event(r protocol.Receipt) { m.events.WithLabelValues(r.Action, r.Verdict).Inc() }

// Request counts a request by its route's pattern and its outcome.
func (m *Metrics) Request(route, code string) { m.requests.WithLabelValues(route, code).Inc() }

// Alert counts an alert.
func (m *Metrics) Alert(a protocol.Alert) { m.alerts.WithLabelValues(string(a.Kind)).Inc() }

// Gauge adds a gauge that is read at each scrape. read returns its values, keyed by the label's values. If label
// is empty, read returns one value, under the key "".
func (m *Metrics) Gauge(name, help, label string, read func() map[string]float64) {
	var labels []string
	if label != "" {
		labels = []string{label}
	}
	m.registry.MustRegister(gauge{prometheus.NewDesc(name, help, labels, nil), len(labels), read})
}

type gauge struct {
	desc   *prometheus.Desc
	labels int
	read   func() map[string]float64
}

func (g gauge) Describe(to chan<- *prometheus.Desc) { to <- g.desc }

func (g gauge) Collect(to chan<- prometheus.Metric) {
	for key, value := range g.read() {
		to <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, value, []string{key}[:g.labels]...)
	}
}

// Handler serves the metrics. It refuses browsers, since a previewed page runs in one.
func (m *Metrics) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if site := r.Header.Get("Sec-Fetch-Site"); r.Header.Get("Origin") != "" || site != "" && site != "none" {
			http.Error(w, "metrics are not for web pages", http.StatusForbidden)
			return
		}
		if mayBeDNSRebinding(r) {
			http.Error(w, "metrics.listen is on loopback: ask for localhost, or for its address", http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// mayBeDNSRebinding reports whether a request came to loopback under a name that anyone's DNS could point there. A
// page that does this sends none of the headers that mark a browser.
func mayBeDNSRebinding(r *http.Request) bool {
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	host := (&url.URL{Host: r.Host}).Hostname()
	return ok && local.IP.IsLoopback() && host != "localhost" && net.ParseIP(host) == nil
}
