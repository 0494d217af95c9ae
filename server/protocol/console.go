package protocol

import (
	"fmt"
	"strings"
	"time"
)

// The console's limits.
const (
	// MaxConsoleText bounds an entry's text, and its stack, in characters.
	MaxConsoleText = 8192
	// MaxConsolePath bounds the path of an entry's page, in characters.
	MaxConsolePath = 1024
	// MaxConsoleBatch bounds the entries of a ConsoleReport.
	MaxConsoleBatch = 100
	// MaxConsoleReport bounds the bytes of a ConsoleReport.
	MaxConsoleReport = 256 << 10
	// MaxConsolePage bounds the entries of a ConsoleEntries.
	MaxConsolePage = 500
	// ConsoleBurst and ConsoleRate (entries a second) are the rate limit on entries. Errors have a separate limit,
	// so that other entries cannot crowd them out.
	ConsoleBurst = 1000
	ConsoleRate  = 100
)

// ConsoleLevel says how serious an entry is.
type ConsoleLevel string

// The levels, least serious first.
const (
	LevelDebug ConsoleLevel = "debug"
	LevelInfo  ConsoleLevel = "info"
	LevelWarn  ConsoleLevel = "warn"
	LevelError ConsoleLevel = "error"
)

// ConsoleKind says what caused an entry.
type ConsoleKind string

// The causes of an entry.
const (
	// KindConsole is a call of one of console's methods.
	KindConsole ConsoleKind = "console"
	// KindException is an error that nothing caught.
	KindException ConsoleKind = "exception"
	// KindRejection is a rejected promise that nothing handled.
	KindRejection ConsoleKind = "rejection"
	// KindRequest is a request that failed, or got a status of 400 or more.
	KindRequest ConsoleKind = "request"
	// KindPolicy is a breach of the page's Content-Security-Policy.
	KindPolicy ConsoleKind = "policy"
)

// ConsoleEvent is what a page says happened. None of it can be trusted: it may
// hold markup, control characters, or words meant to mislead.
type ConsoleEvent struct {
	Level ConsoleLevel `json:"level" validate:"oneof=debug info warn error"`
	Kind  ConsoleKind  `json:"kind" validate:"oneof=console exception rejection request policy"`
	Text  string       `json:"text" validate:"max=8192"`
	Stack string       `json:"stack,omitempty" validate:"max=8192"`
	// Path is that of the page, with no query.
	Path string `json:"path" validate:"max=1024"`
}

// ConsoleReport is what the added script posts to its own origin.
type ConsoleReport struct {
	Events []ConsoleEvent `json:"events" validate:"max=100,dive"`
	// Dropped counts the events that the page discarded since its last report.
	Dropped int64 `json:"dropped,omitempty" validate:"min=0,max=1000000000"`
}

// ConsoleEntry is an event, with what the server knows of it.
type ConsoleEntry struct {
	// Seq rises with each entry of a session, across restarts of the server too.
	Seq int64 `json:"seq"`
	// At is when the server got it.
	At    time.Time    `json:"at"`
	Port  int          `json:"port"`
	Event ConsoleEvent `json:"event"`
}

// Line formats the entry for a terminal. Every line but the first is indented, so a page cannot forge another entry.
func (e ConsoleEntry) Line() string {
	text := strings.TrimSpace(e.Event.Text + "\n" + e.Event.Stack)
	line := fmt.Sprintf("%s %-5s :%d%s %s", e.At.Local().Format(time.TimeOnly), e.Event.Level, e.Port, e.Event.Path, text)
	return strings.ReplaceAll(Plain(line), "\n", "\n    ")
}

// WatchConsole asks for the session's console entries, now and as they come.
// It replaces the connection's earlier watch.
type WatchConsole struct {
	// After is the sequence number of the last entry that the client has.
	After int64 `json:"after,omitempty" validate:"min=0"`
}

// ConsoleEntries carries entries of the console, oldest first.
type ConsoleEntries struct {
	// Enabled is false if the operator has switched the console off.
	Enabled bool           `json:"enabled"`
	Entries []ConsoleEntry `json:"entries"`
	// First is the lowest sequence number still kept. Earlier entries were cleared or evicted.
	First int64 `json:"first"`
	// Next is the cursor for the next page, and More says that the next page has entries.
	Next int64 `json:"next"`
	More bool  `json:"more"`
	// Dropped counts the events that a rate limit refused, and Evicted the entries that newer entries displaced,
	// since the console was last cleared.
	Dropped int64 `json:"dropped"`
	Evicted int64 `json:"evicted"`
}

func (WatchConsole) Type() string   { return "console:watch" }
func (ConsoleEntries) Type() string { return "console:entries" }
