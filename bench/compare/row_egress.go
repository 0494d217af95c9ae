package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/carrel-dev/carrel/bench/report"
	"github.com/carrel-dev/carrel/bench/testserver"
)

// The host is never resolved: on both sides it leads to a server here, on loopback.
func egressDownload(t *measurement) []report.Result {
	const host = "download.test:443"
	size := quickOrFull(200_000_000, 1_000_000_000)
	server := httptest.NewTLSServer(http.HandlerFunc(servePayload))
	t.Cleanup(server.Close)
	address := server.Listener.Addr().String()
	c := testserver.Up(t, fmt.Sprintf("CARREL_EGRESS_RULES={host: %q, to: %q}", host, address))
	direct := startContainer(t, c, []string{"--network=host"}, "sleep", "infinity")
	// The certificate is a stand-in. TLS still authenticates each byte, so their count says that all came.
	curl := fmt.Sprintf("curl -fsS --insecure --noproxy '*' -m 120 -o /dev/null "+
		"-w '%%{size_download} %%{time_total}s' https://%s/%d", host, size)
	rate := func(printed string) float64 {
		var received int
		var took string
		if _, err := fmt.Sscan(printed, &received, &took); err != nil || received != size {
			t.Fatalf("curl printed %q for a download of %d bytes", printed, size)
		}
		return megabytesASecond(size, testserver.Must(time.ParseDuration(took))(t))
	}
	awaitIdle(t, time.Second)
	samples := interleave(5,
		func() float64 { return rate(c.Sh(curl)) },
		func() float64 { return rate(docker(t, "exec", direct, "sh", "-c", curl+" --connect-to ::"+address)) })
	return []report.Result{
		report.Compared("HTTPS download through egress", "MB/s",
			report.NewSeries("Carrel", samples[0]...), report.NewSeries("a direct download", samples[1]...), report.Target{AtLeast: 0.5}),
	}
}
