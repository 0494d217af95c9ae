package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/ops/alert"
	"github.com/carrel-dev/carrel/server/internal/ops/health"
	"github.com/carrel-dev/carrel/server/internal/ops/metrics"
	"github.com/carrel-dev/carrel/server/internal/project/disk"
	"github.com/carrel-dev/carrel/server/internal/sandbox/docker"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// operations is the audit log and the monitoring that follows it.
type operations struct {
	receipts *audit.Log
	alerts   *alert.Service
	notifier *alert.Notifier
	metrics  *metrics.Metrics
	proxy    *docker.Proxy
}

// startOperations opens the receipts, with all that watches them.
func (s *Server) startOperations(
	ctx context.Context, opts Options, db *store.Store, origin string, client *http.Client,
) (o operations, err error) {
	cfg := opts.Config
	o.metrics, o.proxy = metrics.New(opts.Version), docker.NewProxy(cfg.ProxySocket(), cfg.DataDir)
	secret, err := config.ReadSecret("alerts.webhook_secret_file", cfg.Alerts.WebhookSecretFile)
	if err != nil {
		return o, err
	}
	if o.receipts, err = audit.Open(ctx, db, cfg.StateDir(), opts.Log, time.Now); err != nil {
		return o, err
	}
	if o.alerts, err = alert.Open(ctx, o.receipts, opts.Log, time.Now); err != nil {
		return o, err
	}
	o.notifier = &alert.Notifier{Wanted: cfg.Alerts.Notify, Now: time.Now}
	o.receipts.OnFailure = o.metrics.ReceiptFailures.Inc
	o.receipts.OnEvent = func(r protocol.Receipt) {
		o.metrics.Event(r)
		o.alerts.Observe(r)
		o.notifier.Observe(r)
	}
	s.runUntilClose(o.receipts.Run)
	if cfg.Receipts.Retention > 0 {
		s.runUntilClose(func(ctx context.Context) { o.receipts.Retain(ctx, cfg.Receipts.Retention) })
	}
	post := func(protocol.Alert) {}
	if cfg.Alerts.Webhook != "" {
		webhook := alert.Webhook{
			URL: cfg.Alerts.Webhook, Secret: secret, Server: origin, Client: client,
			Pauses: alert.Pauses, Log: opts.Log, Lost: o.metrics.WebhookFailures.Inc,
		}
		// Each has a queue of its own, so that notifications cannot crowd out an alert.
		for _, deliver := range []*func(protocol.Alert){&post, &o.notifier.Deliver} {
			var run func(context.Context)
			*deliver, run = webhook.Start()
			s.runUntilClose(run)
		}
	}
	s.runUntilClose(func(ctx context.Context) {
		o.alerts.Run(ctx, func(a protocol.Alert) {
			o.metrics.Alert(a)
			post(a)
		})
	})
	poll := func(ctx context.Context) (alert.Refusals, error) {
		refusals, err := o.proxy.Refusals(ctx)
		return alert.Refusals(refusals), err
	}
	s.runUntilClose(func(ctx context.Context) { o.alerts.WatchProxy(ctx, alert.ProxyInterval, poll, o.receipts.Coalesce) })
	return o, nil
}

func (o operations) monitor(cfg config.Config, db *store.Store, runtime *docker.Docker) *health.Monitor {
	return &health.Monitor{Checks: []health.Check{
		{Name: "store", Run: func(ctx context.Context) error {
			probe := filepath.Join(cfg.StateDir(), "probe")
			defer os.Remove(probe)
			return errors.Join(db.Ping(ctx), os.WriteFile(probe, make([]byte, 64<<10), 0o600))
		}},
		{Name: "proxy", Run: func(ctx context.Context) error {
			_, err := o.proxy.Refusals(ctx)
			return err
		}},
		{Name: "engine", Run: runtime.Ping},
		{Name: "disk", Run: func(ctx context.Context) error {
			room, err := o.room(ctx, cfg)
			if err == nil && room.Free < room.Reserve {
				err = fmt.Errorf("%d MiB are free, and disk.reserve is %d MiB", room.Free>>20, room.Reserve>>20)
			}
			return err
		}},
	}}
}

// room returns the free space and the reserve of the disk where Carrel keeps projects and homes.
func (o operations) room(ctx context.Context, cfg config.Config) (disk.Room, error) {
	disks, err := o.proxy.Space(ctx, "")
	return disk.Tightest(disks, cfg.Disk), err
}

func (s *Server) serveMetrics(ctx context.Context, opts Options, o operations, monitor *health.Monitor) error {
	cfg, sessions := opts.Config, s.sessions
	if cfg.Metrics.Listen == "" {
		return nil
	}
	o.metrics.Gauge("carrel_ready", "Whether each check of /readyz passes.", "check", func() map[string]float64 {
		passes := map[string]float64{}
		for _, result := range monitor.Results() {
			passes[result.Name] = 0
			if result.Err == nil {
				passes[result.Name] = 1
			}
		}
		return passes
	})
	o.metrics.Gauge("carrel_sessions", "Sessions in each state.", "state", func() map[string]float64 {
		counts := map[string]float64{}
		for _, state := range protocol.States {
			counts[string(state)] = 0
		}
		for _, session := range sessions.All() {
			counts[string(session.View().Session.State)]++
		}
		return counts
	})
	o.metrics.Gauge("carrel_connections", "Authenticated WebSockets.", "", func() map[string]float64 {
		viewers := 0
		for _, session := range sessions.All() {
			viewers += session.Viewers()
		}
		return map[string]float64{"": float64(viewers)}
	})
	o.metrics.Gauge("carrel_disk_bytes", "Free space on the data folder's disk, and disk.reserve.", "kind", func() map[string]float64 {
		room, err := o.room(context.WithoutCancel(ctx), cfg)
		if err != nil {
			return nil
		}
		return map[string]float64{"free": float64(room.Free), "reserve": float64(room.Reserve)}
	})
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Metrics.Listen)
	if err != nil {
		return fmt.Errorf("metrics.listen: %w", err)
	}
	s.serve(listener, o.metrics.Handler(), opts.Log)
	opts.Log.Info("metrics", "listen", listener.Addr().String())
	return nil
}
