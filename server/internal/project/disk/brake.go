package disk

import (
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// A measurement takes seconds, in which a fast writer can use up the whole reserve. So
// whoever may be writing is paused first, and measured afterwards.

const (
	// lead is how long before its disk would be down to half the reserve that a writer is paused.
	lead = time.Second
	// warning is how long before then its processor time is read, to spare idle projects that pause.
	warning = 4 * lead
	// smoothing is the time over which a disk's rate of filling is averaged.
	smoothing = 100 * time.Millisecond
)

// trend is how fast a project's disk is filling.
type trend struct {
	at   time.Time
	free int64
	// rate is in bytes a second.
	rate float64
}

func (t trend) next(free int64, now time.Time) trend {
	if t.at.IsZero() {
		return trend{at: now, free: free}
	}
	filled := t.rate*smoothing.Seconds() + float64(max(t.free-free, 0))
	return trend{now, free, filled / (smoothing + now.Sub(t.at)).Seconds()}
}

// brake is a pause that was made because the disk was about to fill.
type brake struct {
	// free and used are the disk's and the project's, just before.
	free, used int64
	// slip is how much the disk filled before the pause took hold. It is final once stopped is set.
	slip    int64
	stopped bool
	// blamed says that a measurement has since shown the project to be a writer.
	blamed bool
}

// aboveFloor is the free space that is left before every project on the disk is paused.
func (r Room) aboveFloor() int64 { return r.Free - r.Reserve/2 }

// fillsWithin reports whether the disk, at its present rate, is at the floor within d.
func (a *account) fillsWithin(d time.Duration) bool {
	return a.limits.Reserve > 0 && a.trend.rate*d.Seconds() > float64(max(a.room.aboveFloor(), leastGrowth))
}

// steer follows a new reading of the disks: it applies the brake, or releases it. A writer goes on
// for as long as there is room to stop it again, so a large write that fits is only slowed.
func (a *account) steer(running bool, now time.Time) {
	before := a.trend
	a.trend = before.next(a.room.Free, now)
	b := a.brake
	if b == nil {
		if running && a.fillsWithin(lead) && a.mayBeFilling(now) {
			a.brake = &brake{free: before.free, used: a.used}
		}
		return
	}
	if !b.stopped {
		b.slip, b.stopped = max(b.slip, b.free-a.room.Free), !running
	}
	if b.stopped && a.room.Free >= min(a.room.Reserve+2*b.slip, b.free-grace) {
		a.brake = nil
	}
}

// mayBeFilling reports whether it could be one of the few that fill the disk.
func (a *account) mayBeFilling(now time.Time) bool {
	if may, known := a.cpu.mayWriteAt(a.trend.rate/4, now); known {
		return may
	}
	return !now.Before(a.bystanderUntil)
}

// blame takes a measurement that began after b had stopped the project.
func (a *account) blame(b *brake, now time.Time) {
	if b == nil || b != a.brake || b.blamed {
		return
	}
	// While it is paused, what it holds open cannot be seen to grow.
	if b.blamed = max(a.used-b.used, a.held) >= max(b.slip/8, leastGrowth); !b.blamed {
		a.brake, a.bystanderUntil = nil, now.Add(bystanderLife)
	}
}

func (b *brake) breach() protocol.Breach {
	if b.blamed {
		return protocol.BreachReserve
	}
	return protocol.BreachUnmeasured
}

// nextLook is how long its disks may go unread. The less room there is, the sooner a writer can use it up.
func (a *account) nextLook() time.Duration {
	wait := interval
	if a.trend.rate*interval.Seconds() > grace {
		wait = busyInterval
	}
	if a.limits.Reserve > 0 && !a.blind {
		seconds := min(float64(a.room.aboveFloor())/(2*maxRate), wait.Seconds())
		wait = max(time.Duration(seconds*float64(time.Second)), leastInterval)
	}
	return wait
}
