package console

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// A log keeps its newest entries, within both of these.
	maxEntries = 2000
	maxBytes   = 2 << 20
	// maxPageBytes keeps a page within protocol.MaxControlMessage, though JSON
	// may write each byte as six.
	maxPageBytes = 128 << 10
	// entryOverhead is what an entry costs beside its strings.
	entryOverhead = 128
	// maxCount is the largest whole number that JavaScript holds exactly.
	maxCount = 1<<53 - 1

	// A session's pages may post reportBurst bytes at once, and then reportRate
	// a second. The smallest report counts as minReportCost.
	reportBurst   = 8 << 20
	reportRate    = 1 << 20
	minReportCost = 8 << 10
)

// Levels lists the levels, least serious first.
var Levels = []protocol.ConsoleLevel{protocol.LevelDebug, protocol.LevelInfo, protocol.LevelWarn, protocol.LevelError}

// Log is one session's console. It is safe for concurrent use.
type Log struct {
	// Immutable.
	now                     func() time.Time
	reports, errors, others *rate.Limiter
	// decoders holds a token for each compressed page that is being read.
	decoders chan struct{}

	mu               sync.Mutex
	entries          []protocol.ConsoleEntry // Numbered without a gap, up to last.
	bytes            int
	last             int64
	dropped, evicted int64
	changed          chan struct{} // Closed and replaced at each change.
}

func newLog(now func() time.Time) *Log {
	return &Log{
		now:      now,
		reports:  rate.NewLimiter(reportRate, reportBurst),
		errors:   rate.NewLimiter(protocol.ConsoleRate, protocol.ConsoleBurst),
		others:   rate.NewLimiter(protocol.ConsoleRate, protocol.ConsoleBurst),
		decoders: make(chan struct{}, maxDecoders),
		// Entries come far slower than microseconds pass, so a cursor from an
		// earlier run of the server is below every entry of this one.
		last:    now().UnixMicro(),
		changed: make(chan struct{}),
	}
}

func size(e protocol.ConsoleEntry) int {
	return entryOverhead + len(e.Event.Text) + len(e.Event.Stack) + len(e.Event.Path)
}

// Add keeps what the rate allows of a report that has passed its schema, and
// counts the rest.
func (l *Log) Add(port int, report protocol.ConsoleReport) {
	now := l.now()
	l.mu.Lock()
	defer l.mu.Unlock()
	dropped := report.Dropped
	for _, event := range report.Events {
		allowance := l.others
		if event.Level == protocol.LevelError {
			allowance = l.errors
		}
		if !allowance.AllowN(now, 1) {
			dropped++
			continue
		}
		l.last++
		entry := protocol.ConsoleEntry{Seq: l.last, At: now.UTC().Truncate(time.Millisecond), Port: port, Event: event}
		l.entries = append(l.entries, entry)
		l.bytes += size(entry)
	}
	for len(l.entries) > maxEntries || l.bytes > maxBytes {
		l.bytes -= size(l.entries[0])
		l.entries[0] = protocol.ConsoleEntry{}
		l.entries = l.entries[1:]
		l.evicted++
	}
	l.dropped = min(l.dropped+dropped, maxCount)
	l.announce()
}

// Clear forgets the entries and the counts.
func (l *Log) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries, l.bytes, l.dropped, l.evicted = nil, 0, 0, 0
	l.announce()
}

// announce needs l.mu.
func (l *Log) announce() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// Query picks up to Limit entries that follow After, of Level or more serious.
type Query struct {
	After int64
	Level protocol.ConsoleLevel
	Limit int
}

// Read returns a page of entries, and a channel that is closed at the next change.
func (l *Log) Read(q Query) (protocol.ConsoleEntries, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	page := protocol.ConsoleEntries{
		Enabled: true, Entries: []protocol.ConsoleEntry{},
		First: l.last + 1 - int64(len(l.entries)), Next: l.last, Dropped: l.dropped, Evicted: l.evicted,
	}
	unread := l.entries
	// A cursor from the future means that the clock was set back: start again.
	if q.After >= page.First && q.After <= l.last {
		unread = unread[q.After-page.First+1:]
	}
	least, bytes := slices.Index(Levels, q.Level), 0
	for _, entry := range unread {
		if slices.Index(Levels, entry.Event.Level) < least {
			continue
		}
		if bytes += size(entry); len(page.Entries) == q.Limit || bytes > maxPageBytes {
			page.Next, page.More = entry.Seq-1, true
			break
		}
		page.Entries = append(page.Entries, entry)
	}
	return page, l.changed
}
