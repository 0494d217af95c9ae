package console

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// A log keeps its newest entries, up to both of these limits.
	maxEntries = 2000
	maxBytes   = 2 << 20
	// maxPageBytes keeps a page within protocol.MaxControlMessage, even if JSON escapes every byte as six bytes.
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
	// decoders is a semaphore that limits the compressed pages being decoded.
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
		// Numbering starts at the time in microseconds. Entries arrive far more slowly than that, so a cursor from
		// an earlier run of the server is lower than every number in this run.
		last:    now().UnixMicro(),
		changed: make(chan struct{}),
	}
}

func size(e protocol.ConsoleEntry) int {
	return entryOverhead + len(e.Event.Text) + len(e.Event.Stack) + len(e.Event.Path)
}

// Add stores the events of a validated report, up to the rate limit, and counts the rest as dropped.
func (l *Log) Add(port int, report protocol.ConsoleReport) {
	now := l.now()
	l.mu.Lock()
	defer l.mu.Unlock()
	dropped := report.Dropped
	for _, event := range report.Events {
		limiter := l.others
		if event.Level == protocol.LevelError {
			limiter = l.errors
		}
		if !limiter.AllowN(now, 1) {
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
	l.notifyChange()
}

// Clear forgets the entries and the counts.
func (l *Log) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries, l.bytes, l.dropped, l.evicted = nil, 0, 0, 0
	l.notifyChange()
}

// notifyChange wakes the readers. The caller must hold l.mu.
func (l *Log) notifyChange() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// Query selects up to Limit entries that come after the number After, and are at least as serious as Level.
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
	minLevel, bytes := slices.Index(Levels, q.Level), 0
	for _, entry := range unread {
		if slices.Index(Levels, entry.Event.Level) < minLevel {
			continue
		}
		bytes += size(entry)
		if len(page.Entries) == q.Limit || bytes > maxPageBytes {
			page.Next, page.More = entry.Seq-1, true
			break
		}
		page.Entries = append(page.Entries, entry)
	}
	return page, l.changed
}
