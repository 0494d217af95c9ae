package disk

import "time"

const (
	// maxWriteRate is an upper bound on what one processor can write, in bytes a second.
	maxWriteRate = 8 << 30
	// idleShare is the share of one processor that an idle sandbox may use.
	idleShare = 0.01
	// idleCPU is the processor time beyond idleShare that an idle sandbox may use while it waits to be measured.
	idleCPU = 100 * time.Millisecond
	// maxSampleGap is the longest time between two samples from which a current CPU share is computed.
	maxSampleGap = 2 * time.Second
)

// cpuActivity tracks the processor time of a project's sandboxes. Writing takes processor time, so this
// distinguishes an idle project from a writer long before a measurement can.
type cpuActivity struct {
	// sampling says that a sample is being taken.
	sampling bool
	// unanswered says that the last sample failed, so that the project must be assumed to be busy.
	unanswered bool
	// at and total are the last sample.
	at    time.Time
	total time.Duration
	// share is the share of one processor that was used between the last two samples. It is valid only if hasShare is set.
	share    float64
	hasShare bool
	// spent is the processor time beyond idleShare since a measurement was requested.
	spent time.Duration
}

// sampleDue reports whether to take a sample. Samples are rarer while the project looks idle, since each costs the guest a
// little.
func (c *cpuActivity) sampleDue(now time.Time, urgent bool) bool {
	gap := interval
	if urgent || !c.hasShare || c.share >= idleShare {
		gap = busyInterval
	}
	return !c.sampling && now.Sub(c.at) >= gap
}

func (c *cpuActivity) addSample(total time.Duration, answered bool, now time.Time) {
	elapsed := now.Sub(c.at)
	c.hasShare = answered && !c.unanswered && elapsed > 0 && elapsed <= maxSampleGap && total >= c.total
	if c.hasShare {
		c.share = float64(total-c.total) / float64(elapsed)
		c.spent += max(total-c.total-time.Duration(idleShare*float64(elapsed)), 0)
	}
	c.sampling, c.unanswered, c.at, c.total = false, !answered, now, total
}

// discardSample forgets the last sample, so that time spent paused is not mistaken for idleness.
func (c *cpuActivity) discardSample() { c.at, c.hasShare = time.Time{}, false }

// mayHaveWritten reports whether the project has used enough processor time to write size bytes.
func (c *cpuActivity) mayHaveWritten(size int64) bool {
	return c.unanswered || c.spent >= idleCPU && c.spent.Seconds()*maxWriteRate >= float64(size)
}

// mayWriteAt reports whether the project is busy enough to write rate bytes a second, and whether recent samples show that.
func (c *cpuActivity) mayWriteAt(rate float64, now time.Time) (may, known bool) {
	return c.share >= idleShare && c.share*maxWriteRate >= rate, c.hasShare && now.Sub(c.at) <= 2*interval
}
