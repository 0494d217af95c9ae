package config

import (
	"strings"
	"time"
)

// Disk limits the disk space that sandboxes may use. A limit of zero is off.
type Disk struct {
	// Allowance is the most space that a project and its home may take together: at least 16MiB, or "off". Under
	// "carrel up" the default is 100GiB.
	Allowance Size `yaml:"allowance"`
	// Reserve is the free space to keep on each disk that holds projects or homes: at least 16MiB, or "off". When it
	// is unset, it is at most a tenth of the disk.
	Reserve Size `yaml:"reserve"`
	// FitReserve says that Reserve is the default, which is lowered on a small disk.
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

// Metrics configures the private listener that Prometheus scrapes.
type Metrics struct {
	// Listen is the host and port that serve "/metrics". The listener asks for no credential, so keep it private.
	Listen string `yaml:"listen"`
}

// Alerts says who is told about suspicious activity.
type Alerts struct {
	// Users are the users who also see the alerts and receipts that belong to no user, written as in "login.users".
	Users Names `yaml:"users"`
	// Webhook is an "https" address, or an "http" address on this machine, that each alert is posted to. It may hold
	// a secret, so Carrel never shows it.
	Webhook string `yaml:"webhook"`
	// WebhookSecretFile is a file with the key that signs the webhook's posts.
	WebhookSecretFile string `yaml:"webhook_secret_file"`
	// Notify are the other events that the webhook receives: any of "waiting", "done" and "approval".
	Notify Names `yaml:"notify"`
}

// Receipts says how long the audit log is kept. Zero is for ever.
type Receipts struct {
	// Retention is how long receipts are kept: at least an hour. With "off" they are kept forever.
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
