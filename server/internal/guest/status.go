//go:build linux

package guest

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// idleCheck is the longest time between looks at the counters.
	idleCheck = 2 * time.Second
	// busyCheck is the time from output, or a child's end, to the next look.
	busyCheck = 100 * time.Millisecond
	// outputReport is the least time between reports of output alone.
	outputReport = time.Second
)

// counter is where cgroup v2, and then v1, keep a number.
type counter struct {
	key   string
	files [2]string
}

var (
	oomKills    = counter{"oom_kill", [2]string{"memory.events", "memory/memory.oom_control"}}
	pidRefusals = counter{"max", [2]string{"pids.events", "pids/pids.events"}}
)

// read returns 0 where the kernel does not keep the counter.
func (c counter) read(cgroup string) int64 {
	if cgroup == "" {
		return 0
	}
	for _, file := range c.files {
		if text, err := os.ReadFile(filepath.Join(cgroup, file)); err == nil {
			return parseCounter(string(text), c.key)
		}
	}
	return 0
}

func parseCounter(text, key string) int64 {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			if n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64); err == nil {
				return max(n, 0)
			}
		}
	}
	return 0
}

// beacon wakes everyone who waits for it.
type beacon struct {
	mu   sync.Mutex
	next chan struct{}
}

// wait returns a channel that the next fire closes.
func (b *beacon) wait() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

func (b *beacon) fire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// monitor gathers the sandbox's Status. It does no work while nobody watches.
type monitor struct {
	cgroup           string
	oomBase, pidBase int64
	output           atomic.Int64
	listed, activity beacon
}

func newMonitor(cgroup string) *monitor {
	return &monitor{cgroup: cgroup, oomBase: oomKills.read(cgroup), pidBase: pidRefusals.read(cgroup)}
}

func (m *monitor) countOutput(n int) {
	m.output.Add(int64(n))
	m.activity.fire()
}

func (m *monitor) watch(stream *link.Stream, list func() []protocol.Terminal) {
	var last link.Status
	var sentAt time.Time
	for stream.Context().Err() == nil {
		listed, activity := m.listed.wait(), m.activity.wait()
		now := link.Status{
			Terminals: list(),
			Output:    m.output.Load(),
			// A read can fail when memory is short; the counters never fall.
			OOMKills:    max(last.OOMKills, oomKills.read(m.cgroup)-m.oomBase),
			PIDRefusals: max(last.PIDRefusals, pidRefusals.read(m.cgroup)-m.pidBase),
		}
		urgent := sentAt.IsZero() || !slices.Equal(now.Terminals, last.Terminals) ||
			now.OOMKills != last.OOMKills || now.PIDRefusals != last.PIDRefusals
		pause := idleCheck
		switch {
		case urgent, now.Output != last.Output && time.Since(sentAt) >= outputReport:
			if stream.Send(now) != nil {
				return
			}
			last, sentAt = now, time.Now()
		case now.Output != last.Output:
			pause = outputReport - time.Since(sentAt)
		}
		select {
		case <-stream.Context().Done():
		case <-listed:
		case <-time.After(pause):
		case <-activity:
			select {
			case <-listed:
			case <-time.After(busyCheck):
			}
		}
	}
}
