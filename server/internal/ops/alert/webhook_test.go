package alert

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

type receiver func(*http.Request) (status int)

func (answer receiver) RoundTrip(r *http.Request) (*http.Response, error) {
	if status := answer(r); status != 0 {
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	}
	return nil, io.ErrUnexpectedEOF
}

// send queues alerts and runs the webhook for a time, on synctest's clock.
func send(t *testing.T, alerts int, runFor time.Duration, answer receiver) (lost int, logged string) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		deliver, run := Webhook{
			URL: "https://hooks.example/hush", Secret: []byte("key"), Server: "https://ide.example.com",
			Client: &http.Client{Transport: answer},
			Pauses: Pauses, Log: slog.New(slog.NewTextHandler(&log, nil)), Lost: func() { lost++ },
		}.Start()
		for range alerts {
			deliver(protocol.Alert{Kind: protocol.AlertDeniedHosts, Message: "Refused.", Last: "<!channel>"})
		}
		ctx, cancel := context.WithTimeout(t.Context(), runFor)
		defer cancel()
		run(ctx)
		logged = log.String()
	})
	return lost, logged
}

func TestAWebhookIsSignedAndRetried(t *testing.T) {
	statuses := []int{0, http.StatusBadGateway, http.StatusFound, http.StatusNoContent}
	var times []time.Time
	lost, _ := send(t, 1, time.Hour, func(r *http.Request) int {
		body, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte("key"))
		mac.Write(body)
		var got struct{ Kind, Text, Last string }
		if json.Unmarshal(body, &got) != nil || got.Kind != "denied_hosts" || got.Last != "<!channel>" ||
			got.Text != "Carrel at https://ide.example.com: Refused." ||
			r.Header.Get(SignatureHeader) != "sha256="+hex.EncodeToString(mac.Sum(nil)) {
			t.Errorf("got %s with %v", body, r.Header)
		}
		times = append(times, time.Now())
		return statuses[len(times)-1]
	})
	var pauses []time.Duration
	for i := 1; i < len(times); i++ {
		pauses = append(pauses, times[i].Sub(times[i-1]))
	}
	if lost != 0 || !slices.Equal(pauses, Pauses) {
		t.Errorf("%d were lost, after pauses of %v", lost, pauses)
	}
}

func TestEveryUndeliveredAlertIsCountedAndTheAddressIsNotLogged(t *testing.T) {
	const alerts = maxWaiting + 5
	lost, logged := send(t, alerts, 5*time.Minute, func(*http.Request) int { return 0 })
	if lost != alerts || strings.Contains(logged, "hush") || !strings.Contains(logged, "unexpected EOF") {
		t.Errorf("%d were lost: %.1000s", lost, logged)
	}
}
