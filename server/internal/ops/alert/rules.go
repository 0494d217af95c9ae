package alert

import (
	"slices"
	"time"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

// rule describes one kind of suspicious activity. It raises an alert when count matching events occur within window.
type rule struct {
	kind    protocol.AlertKind
	count   int
	window  time.Duration
	matches func(protocol.Receipt) bool
	message string
	// detailKey names the receipt's detail that best describes an event. If that detail is absent, the receipt's
	// reason is used.
	detailKey string
	// hostWide events are the operator's concern, whoever caused them.
	hostWide bool
}

var rules = []rule{
	{
		kind: protocol.AlertProxyRefusal, count: 1, window: time.Minute, hostWide: true, matches: denied("proxy"), detailKey: "last",
		message: "The socket proxy refused a request. Unless the settings or a limit explain it, the server may be compromised.",
	},
	{
		kind: protocol.AlertFailedLogins, count: 10, window: 5 * time.Minute, hostWide: true, detailKey: "from",
		matches: func(r protocol.Receipt) bool { return denied("login")(r) || r.Detail["credential"] == audit.Invalid },
		message: "There were 10 failed logins or invalid credentials within 5 minutes.",
	},
	{
		kind: protocol.AlertDeniedHosts, count: 20, window: time.Minute, matches: denied("egress"), detailKey: protocol.AskHost,
		message: "Sandboxes were refused 20 connections within a minute.",
	},
	{
		kind: protocol.AlertDiskReserve, count: 1, window: time.Minute, hostWide: true,
		matches: func(r protocol.Receipt) bool {
			return r.Action == "disk.pause" && r.Detail["breach"] == string(protocol.BreachReserve)
		},
		message: "A disk has less free space than disk.reserve, so sandboxes were paused.",
	},
	{
		kind: protocol.AlertLimits, count: 10, window: 5 * time.Minute,
		matches: func(r protocol.Receipt) bool {
			return slices.Contains([]string{"limit", "container.oom", "container.pids", "disk.pause"}, r.Action)
		},
		message: "Limits were hit 10 times within 5 minutes.",
	},
}

func denied(action string) func(protocol.Receipt) bool {
	return func(r protocol.Receipt) bool { return r.Action == action && r.Verdict == audit.Deny }
}

// Kinds lists every kind of alert.
func Kinds() (kinds []protocol.AlertKind) {
	for _, rule := range rules {
		kinds = append(kinds, rule.kind)
	}
	return kinds
}
