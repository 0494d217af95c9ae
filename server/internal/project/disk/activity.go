package disk

import "time"

const (
	// maxRate is more than one processor can write, in bytes a second.
	maxRate = 8 << 30
	// idleShare is the share of a processor that an idle sandbox may use, and idleCPU how much
	// time beyond that while it waits to be measured.
	idleShare = 0.01
	idleCPU   = 100 * time.Millisecond
	// sampleLife is how long a reading of processor time says something of the present.
	sampleLife = 2 * time.Second
)

// activity is the processor time of a project's sandboxes. Writing takes some, so it
// tells an idle project from a writer long before a measurement can.
type activity struct {
	asking bool
	// silent says that the last question got no answer, so nothing can be ruled out.
	silent bool
	at     time.Time
	total  time.Duration
	// share is of one processor, between the last two readings. It needs paired.
	share  float64
	paired bool
	// spent is what the readings have shown beyond idleShare, since a measurement was asked for.
	spent time.Duration
}

// due reports whether to take a reading. They come seldom while it looks idle, as each costs the guest a little.
func (c *activity) due(now time.Time, urgent bool) bool {
	gap := interval
	if urgent || !c.paired || c.share >= idleShare {
		gap = busyInterval
	}
	return !c.asking && now.Sub(c.at) >= gap
}

func (c *activity) note(total time.Duration, answered bool, now time.Time) {
	elapsed := now.Sub(c.at)
	c.paired = answered && !c.silent && elapsed > 0 && elapsed <= sampleLife && total >= c.total
	if c.paired {
		c.share = float64(total-c.total) / float64(elapsed)
		c.spent += max(total-c.total-time.Duration(idleShare*float64(elapsed)), 0)
	}
	c.asking, c.silent, c.at, c.total = false, !answered, now, total
}

// interrupt keeps the time in which it was paused from passing for idleness.
func (c *activity) interrupt() { c.at, c.paired = time.Time{}, false }

// mayHaveWritten reports whether it has been busy enough to write size bytes.
func (c *activity) mayHaveWritten(size int64) bool {
	return c.silent || c.spent >= idleCPU && c.spent.Seconds()*maxRate >= float64(size)
}

// mayWriteAt reports whether it is busy enough to write rate bytes a second, if that is known.
func (c *activity) mayWriteAt(rate float64, now time.Time) (may, known bool) {
	return c.share >= idleShare && c.share*maxRate >= rate, c.paired && now.Sub(c.at) <= 2*interval
}
