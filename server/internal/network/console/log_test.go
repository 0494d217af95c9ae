package console

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

func events(count int, level protocol.ConsoleLevel, text string) protocol.ConsoleReport {
	return protocol.ConsoleReport{Events: slices.Repeat([]protocol.ConsoleEvent{{Level: level, Text: text}}, count)}
}

// readAll follows the cursor to the end, and returns the last page with every entry.
func readAll(t *testing.T, log *Log, q Query) protocol.ConsoleEntries {
	t.Helper()
	var entries []protocol.ConsoleEntry
	for {
		page, _ := log.Read(q)
		if data, err := protocol.Encode(page); len(data) > protocol.MaxControlMessage || len(page.Entries) > q.Limit || err != nil {
			t.Fatalf("a page has %d entries in %d bytes: %v", len(page.Entries), len(data), err)
		}
		entries = append(entries, page.Entries...)
		if !page.More {
			page.Entries = entries
			return page
		}
		q.After = page.Next
	}
}

func TestAFloodIsCountedAndErrorsStillGetThrough(t *testing.T) {
	now := stoppedClock()
	log := newLog(func() time.Time { return now })
	log.Add(3000, events(protocol.ConsoleBurst+50, protocol.LevelInfo, "chatter"))
	log.Add(3000, events(1, protocol.LevelError, "boom"))
	now = now.Add(time.Second)
	later := events(protocol.ConsoleRate+5, protocol.LevelWarn, "later")
	later.Dropped = 7
	log.Add(3000, later)
	for level, want := range map[protocol.ConsoleLevel]int{
		protocol.LevelDebug: protocol.ConsoleBurst + 1 + protocol.ConsoleRate,
		protocol.LevelWarn:  1 + protocol.ConsoleRate,
		protocol.LevelError: 1,
	} {
		if got := readAll(t, log, Query{Level: level, Limit: 70}); len(got.Entries) != want || got.Dropped != 50+5+7 {
			t.Errorf("%s: got %d entries and %d dropped, want %d entries", level, len(got.Entries), got.Dropped, want)
		}
	}
}

func TestALogIsBounded(t *testing.T) {
	for _, c := range []struct {
		text string
		kept int
	}{{"", maxEntries}, {strings.Repeat("<", protocol.MaxConsoleText), maxBytes / (protocol.MaxConsoleText + entryOverhead)}} {
		now := stoppedClock()
		log := newLog(func() time.Time { return now })
		for range 3 {
			log.Add(3000, events(protocol.ConsoleBurst, protocol.LevelInfo, c.text))
			now = now.Add(time.Minute)
		}
		got := readAll(t, log, Query{Limit: protocol.MaxConsolePage})
		if len(got.Entries) != c.kept || int(got.Evicted) != 3*protocol.ConsoleBurst-c.kept {
			t.Fatalf("kept %d and evicted %d, want to keep %d", len(got.Entries), got.Evicted, c.kept)
		}
		if got.Entries[0].Seq != got.First || got.Entries[c.kept-1].Seq != got.Next {
			t.Errorf("the entries do not run from %d to %d", got.First, got.Next)
		}
	}
}

func TestACursorMissesNothingAfterARestart(t *testing.T) {
	before := newLog(stoppedClock)
	before.Add(3000, events(5, protocol.LevelInfo, "old"))
	cursor := readAll(t, before, Query{Limit: 10}).Next
	for _, shift := range []time.Duration{time.Second, -time.Hour} {
		after := newLog(func() time.Time { return stoppedClock().Add(shift) })
		after.Add(3000, events(8, protocol.LevelInfo, "new"))
		if got := readAll(t, after, Query{After: cursor, Limit: 10}); len(got.Entries) != 8 {
			t.Errorf("with the clock moved by %v, got %d entries", shift, len(got.Entries))
		}
	}
}
