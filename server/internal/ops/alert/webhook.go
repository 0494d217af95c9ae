package alert

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// SignatureHeader holds "sha256=" and the HMAC of a webhook's body, in hex.
const SignatureHeader = "Carrel-Signature"

// Pauses are the default delays before each retry of a delivery.
var Pauses = []time.Duration{time.Second, 10 * time.Second, time.Minute}

// Webhook posts alerts, one at a time and in order.
type Webhook struct {
	// URL may hold a secret.
	URL    string
	Secret []byte
	// Server is the IDE's address.
	Server string
	Client *http.Client
	Pauses []time.Duration
	Log    *slog.Logger
	// Lost is called for each alert that could not be delivered.
	Lost func()
}

// Start returns a function that queues an alert, and one that posts them until ctx ends.
func (w Webhook) Start() (deliver func(protocol.Alert), run func(context.Context)) {
	queue := make(chan protocol.Alert, maxWaiting)
	deliver = func(a protocol.Alert) {
		select {
		case queue <- a:
		default:
			w.giveUp(a, errors.New("too many are waiting"))
		}
	}
	return deliver, func(ctx context.Context) {
		for {
			select {
			case a := <-queue:
				if err := w.postWithRetries(ctx, a); err != nil {
					w.giveUp(a, err)
				}
			case <-ctx.Done():
				for len(queue) > 0 {
					w.giveUp(<-queue, errors.New("the server is stopping"))
				}
				return
			}
		}
	}
}

func (w Webhook) giveUp(a protocol.Alert, err error) {
	w.Lost()
	w.Log.Error("an alert did not reach alerts.webhook", "kind", a.Kind, "error", err)
}

func (w Webhook) postWithRetries(ctx context.Context, a protocol.Alert) error {
	// Chat services show the text field and act on markup in it, so it holds nothing that a user chose.
	body, err := json.Marshal(struct {
		protocol.Alert
		Server string `json:"server"`
		Text   string `json:"text"`
	}{a, w.Server, fmt.Sprintf("Carrel at %s: %s", w.Server, a.Message)})
	if err != nil {
		return err
	}
	err = w.post(ctx, body)
	for _, pause := range w.Pauses {
		if err == nil {
			break
		}
		select {
		case <-time.After(pause):
			err = w.post(ctx, body)
		case <-ctx.Done():
			return err
		}
	}
	return err
}

// post makes one attempt at a delivery. Its errors leave out the URL, which may hold a secret.
func (w Webhook) post(ctx context.Context, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL, bytes.NewReader(body))
	if err != nil {
		return errors.New("its address is malformed")
	}
	req.Header.Set("Content-Type", "application/json")
	if w.Secret != nil {
		mac := hmac.New(sha256.New, w.Secret)
		mac.Write(body)
		req.Header.Set(SignatureHeader, fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	}
	reply, err := w.Client.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	} else if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("it answered with status %d", reply.StatusCode)
	}
	return nil
}
