package disk

import (
	"time"

	"github.com/carrel-dev/carrel/server/protocol"
)

// A measurement takes seconds, in which a fast writer can use up the whole reserve. So when a disk is about to
// fill, a project that may be the writer is paused first and measured afterwards. That is an early pause.
//
// The floor is half the reserve. When a disk's free space is under the floor, every project on it is paused.

const (
	// pauseLead is how long before its disk would reach the floor that a possible writer is paused.
	pauseLead = time.Second
	// sampleLead is how long before the floor CPU sampling starts, so that idle projects are not paused.
	sampleLead = 4 * pauseLead
	// smoothing is the time over which a disk's rate of filling is averaged.
	smoothing = 100 * time.Millisecond
)

// fillRate tracks how fast a project's disk is filling.
type fillRate struct {
	at   time.Time
	free int64
	// rate is in bytes a second.
	rate float64
}

func (t fillRate) next(free int64, now time.Time) fillRate {
	if t.at.IsZero() {
		return fillRate{at: now, free: free}
	}
	filled := t.rate*smoothing.Seconds() + float64(max(t.free-free, 0))
	return fillRate{now, free, filled / (smoothing + now.Sub(t.at)).Seconds()}
}

// earlyPause is a pause that was made because the disk was about to fill.
type earlyPause struct {
	// free is the disk's free space, and used is the project's size, just before the pause.
	free, used int64
	// overshoot is how much the disk filled before the pause took effect. It is final once inEffect is set.
	overshoot int64
	// inEffect says that the sandboxes have been seen paused.
	inEffect bool
	// confirmed says that a later measurement showed that the project was writing.
	confirmed bool
}

// aboveFloor is the free space that is left above the floor.
func (r Room) aboveFloor() int64 { return r.Free - r.Reserve/2 }

// fillsWithin reports whether the disk would reach the floor within d at its present rate.
func (u *usage) fillsWithin(d time.Duration) bool {
	return u.limits.Reserve > 0 && u.fill.rate*d.Seconds() > float64(max(u.room.aboveFloor(), minGrowth))
}

// updateEarlyPause begins or ends an early pause after a new reading of the disks. A writer is resumed whenever there is
// enough space to pause it again in time, so a large write that fits is only slowed.
func (u *usage) updateEarlyPause(running bool, now time.Time) {
	before := u.fill
	u.fill = before.next(u.room.Free, now)
	pause := u.earlyPause
	if pause == nil {
		if running && u.fillsWithin(pauseLead) && u.mayBeFilling(now) {
			u.earlyPause = &earlyPause{free: before.free, used: u.used}
		}
		return
	}
	if !pause.inEffect {
		pause.overshoot, pause.inEffect = max(pause.overshoot, pause.free-u.room.Free), !running
	}
	if pause.inEffect && u.room.Free >= min(u.room.Reserve+2*pause.overshoot, pause.free-reserveGrace) {
		u.earlyPause = nil
	}
}

// mayBeFilling reports whether the project could account for a quarter or more of the rate at which the disk is filling.
func (u *usage) mayBeFilling(now time.Time) bool {
	if may, known := u.cpu.mayWriteAt(u.fill.rate/4, now); known {
		return may
	}
	return !now.Before(u.bystanderUntil)
}

// reviewEarlyPause confirms or ends an early pause, after a measurement that began while the pause was in effect.
func (u *usage) reviewEarlyPause(pause *earlyPause, now time.Time) {
	if pause == nil || pause != u.earlyPause || pause.confirmed {
		return
	}
	// Open deleted files count in full, because their growth cannot be seen during a pause.
	pause.confirmed = max(u.used-pause.used, u.openDeleted) >= max(pause.overshoot/8, minGrowth)
	if !pause.confirmed {
		u.earlyPause, u.bystanderUntil = nil, now.Add(bystanderPeriod)
	}
}

func (pause *earlyPause) breach() protocol.Breach {
	if pause.confirmed {
		return protocol.BreachReserve
	}
	return protocol.BreachUnmeasured
}

// pollDelay is how long the project's disks may go unread. The less free space there is, the sooner a writer can use it up.
func (u *usage) pollDelay() time.Duration {
	wait := interval
	if u.fill.rate*interval.Seconds() > reserveGrace {
		wait = busyInterval
	}
	if u.limits.Reserve > 0 && !u.disksUnknown {
		seconds := min(float64(u.room.aboveFloor())/(2*maxWriteRate), wait.Seconds())
		wait = max(time.Duration(seconds*float64(time.Second)), minInterval)
	}
	return wait
}
