package config

import (
	"strings"
	"time"
)

// Disk bounds what sandboxes may fill. Zero is off.
type Disk struct {
	// Allowance is for each project, with its home.
	Allowance Size `yaml:"allowance"`
	// Reserve is the free space to keep on each disk that holds one.
	Reserve Size `yaml:"reserve"`
	// FitReserve says that Reserve is the default, which gives way on a small disk.
	FitReserve bool `yaml:"-"`
}

// Limited reports whether there is anything to enforce.
func (d Disk) Limited() bool { return d.Allowance > 0 || d.Reserve > 0 }

// ReserveOn returns the reserve for a disk of the given size, in bytes.
func (d Disk) ReserveOn(size int64) int64 {
	if d.FitReserve {
		return min(int64(d.Reserve), size/10)
	}
	return int64(d.Reserve)
}

// Metrics is the private listener.
type Metrics struct {
	Listen string `yaml:"listen"`
}

// Alerts says where news of suspicious activity goes.
type Alerts struct {
	// Users see, beside their own, the alerts and receipts that belong to no user.
	Users Names `yaml:"users"`
	// Webhook may hold a secret, so it is never shown.
	Webhook           string `yaml:"webhook"`
	WebhookSecretFile string `yaml:"webhook_secret_file"`
	// Notify lists the Notifications that the webhook gets too.
	Notify Names `yaml:"notify"`
}

// Receipts says how long the audit log is kept. Zero is for ever.
type Receipts struct {
	Retention time.Duration `yaml:"retention"`
}

func (l *loader) validateOperations() {
	if l.Disk.Allowance != 0 {
		checkRange(l, "disk.allowance", l.Disk.Allowance, 16*MiB, 1024*TiB)
	}
	if l.Disk.Reserve != 0 {
		checkRange(l, "disk.reserve", l.Disk.Reserve, 16*MiB, 1024*TiB)
	}
	switch listen := l.Metrics.Listen; {
	case listen == "":
	case !validListen(listen):
		l.reject("metrics.listen", "%s is not a host and a port: write it like 127.0.0.1:9680", quote(listen))
	case listen == l.Listen && !strings.HasSuffix(listen, ":0"):
		l.reject("metrics.listen", "it is the same as listen: metrics need a port of their own")
	}
	l.checkUsers("alerts.users", l.Alerts.Users)
	if l.Alerts.Webhook != "" && !secureURL(l.Alerts.Webhook) {
		l.reject("alerts.webhook", "this is not an https address, or an http one on this machine")
	}
	if l.Alerts.WebhookSecretFile != "" {
		l.resolvePath("alerts.webhook_secret_file", &l.Alerts.WebhookSecretFile)
		if l.Alerts.Webhook == "" {
			l.reject("alerts.webhook_secret_file", "it has no effect without a webhook: set alerts.webhook")
		}
	}
	if l.Receipts.Retention != 0 {
		checkRange(l, "receipts.retention", l.Receipts.Retention, time.Hour, maxTimeout)
	}
}
