package protocol

import "time"

// AlertKind is a kind of suspicious activity.
type AlertKind string

// The kinds of alert.
const (
	AlertProxyRefusal AlertKind = "proxy_refusal"
	AlertFailedLogins AlertKind = "failed_logins"
	AlertDeniedHosts  AlertKind = "denied_hosts"
	AlertLimits       AlertKind = "limit_hits"
	AlertDiskReserve  AlertKind = "disk_reserve"
)

// The kinds of notification. They go only to the webhook.
const (
	NotifyWaiting  AlertKind = "agent_waiting"
	NotifyDone     AlertKind = "agent_done"
	NotifyApproval AlertKind = "approval"
)

// Alert is an entry of GET /api/alerts.
type Alert struct {
	Kind AlertKind `json:"kind"`
	At   time.Time `json:"at"`
	// User is empty for an alert that concerns the whole server.
	User    string `json:"user,omitempty"`
	Session string `json:"session,omitempty"`
	Message string `json:"message"`
	// Count is how many events raised the alert. Last describes the last of them.
	Count int    `json:"count"`
	Last  string `json:"last,omitempty"`
}
