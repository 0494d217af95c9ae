package disk

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// reserveGrace is how much a project may still grow while its disk has less free space than the reserve.
	reserveGrace = 16 << 20
	// minGrowth is the least growth that is worth a measurement.
	minGrowth = 1 << 20
	// firstMeasureDelay is the time until a project's first measurement.
	firstMeasureDelay = 30 * time.Second
	// remeasureInterval is the time between later measurements, in case deletions by others have hidden the project's growth.
	remeasureInterval = 10 * time.Minute
	// retryDelay is the wait after a measurement fails.
	retryDelay = 5 * time.Second
	// bystanderPeriod is how long a project counts as a bystander, after a measurement showed that others are filling its disk.
	bystanderPeriod = 10 * time.Second
	// bystanderTimeout is how long a bystander that may be over its limit keeps running while it waits for a measurement.
	bystanderTimeout = 5 * time.Second
	// silentPause is how long a pause for a measurement lasts before the user is told of it.
	silentPause = 3 * time.Second
)

// Room is the free space of a disk, and how much of that must be kept.
type Room struct{ Free, Reserve int64 }

// Tightest returns the Room of the disk that has the least free space above its reserve.
func Tightest(disks []workspace.Disk, limits config.Disk) Room {
	tightest := Room{Free: math.MaxInt64}
	for _, disk := range disks {
		if room := (Room{disk.Free, limits.ReserveOn(disk.Size)}); room.Free-room.Reserve < tightest.Free-tightest.Reserve {
			tightest = room
		}
	}
	return tightest
}

// usage is what is known of one project's use of disk. Its methods make decisions, and do no I/O.
type usage struct {
	project store.Project
	limits  config.Disk
	// measureLock is a mutex whose wait can be cancelled. It holds a token during a measurement.
	measureLock chan struct{}
	// enforceMu is held while the project's sandboxes are paused or resumed.
	enforceMu sync.Mutex

	// Enforcer.mu guards the remaining fields.

	// measured says that the project has been measured at least once.
	measured bool
	// used is the measured size. It includes openDeleted, the size of deleted files that programs still have open.
	used, openDeleted int64
	// baseline is the project's size before its disk's free space fell under the reserve.
	baseline int64
	// growthBound is an upper bound on the project's growth since it was last measured: the growth of its disks' used space.
	growthBound int64
	room        Room
	// diskUsed is each disk's used space at the last reading, however long ago that was. This way, what a sandbox
	// writes while it starts and stops is counted too.
	diskUsed map[string]int64
	// bystanderUntil is set when a measurement finds that most of the disks' growth was not this project's.
	bystanderUntil time.Time
	cpu            cpuActivity
	fill           fillRate
	earlyPause     *earlyPause
	// sizeUnreliable says that used may be too low: some folders could not be read, or an earlier server paused the project.
	sizeUnreliable bool
	// disksUnknown says that the last reading of the disks failed, so that growthBound may be too low.
	disksUnknown bool
	// measureErr is the error of the last measurement.
	measureErr error
	// measureAt is the time for the next routine measurement, and notBefore the earliest time for any measurement.
	measureAt, notBefore time.Time
	// waitingSince is when the measurement in progress was requested. It is zero if there is none.
	waitingSince time.Time

	// breach is why the sandboxes must be paused, or empty. breachSince is when it last changed.
	breach      protocol.Breach
	breachSince time.Time
	// shownReason is the reason for the pause that the user sees.
	shownReason string
	// paused says that the sandboxes have been paused and not yet resumed.
	paused bool
	// pauseFailing says that the last attempt to pause or resume them failed.
	pauseFailing bool
	// everPaused says that this server has paused them, or tried to.
	everPaused bool
}

func newUsage(p store.Project, limits config.Disk, now time.Time) *usage {
	return &usage{
		project: p, limits: limits, measureLock: make(chan struct{}, 1),
		room: Tightest(nil, limits), diskUsed: map[string]int64{}, measureAt: now.Add(firstMeasureDelay),
	}
}

// update takes the results of one poll, and decides whether the project has a breach.
func (u *usage) update(state ProjectState, disks []workspace.Disk, now time.Time) {
	if state.Paused && !u.everPaused && !u.measured && u.breach == "" {
		u.sizeUnreliable = true // An earlier server paused the project, so it stays paused until it is measured.
	}
	u.disksUnknown = len(disks) == 0
	growth := u.recordDisks(disks)
	// Growth while the project is paused for a breach cannot be its own.
	if u.breach == "" || state.Running || u.earlyPause != nil && !u.earlyPause.inEffect {
		u.growthBound += growth
	}
	if !u.disksUnknown {
		u.updateEarlyPause(state.Running, now)
	}
	u.updateBreach(now, false)
}

// recordDisks takes a reading of the project's disks, and returns the growth of their used space since the last reading.
func (u *usage) recordDisks(disks []workspace.Disk) (growth int64) {
	for _, disk := range disks {
		if before, seen := u.diskUsed[disk.ID]; seen {
			growth += max(disk.Used-before, 0)
		}
		u.diskUsed[disk.ID] = disk.Used
	}
	if len(disks) > 0 {
		u.room = Tightest(disks, u.limits)
	}
	return growth
}

func (u *usage) underReserve() bool { return u.room.Free < u.room.Reserve }

// headroom is how much the project may grow beyond its last measured size.
func (u *usage) headroom() int64 {
	most := int64(math.MaxInt64)
	if u.limits.Allowance > 0 {
		most = int64(u.limits.Allowance) - u.used
	}
	if u.underReserve() {
		most = min(most, u.baseline+reserveGrace-u.used)
	}
	return most
}

// measurementDue reports whether to measure the project now. Measurements come well before it could have reached a limit, so
// that by then it is known whether this project is the one that is filling the disk.
func (u *usage) measurementDue(now time.Time) bool {
	switch {
	case !u.waitingSince.IsZero() || now.Before(u.notBefore):
		return false
	case u.breach != "":
		return u.breach == protocol.BreachUnmeasured && (u.earlyPause == nil || u.earlyPause.inEffect)
	case !u.limits.Limited() || u.paused:
		return false
	case u.limits.Reserve > 0 && u.growthBound > max((u.room.Free-u.room.Reserve)/2, reserveGrace):
		return true
	case !u.measured:
		return u.underReserve() || u.growthBound > u.headroom()/8 || !now.Before(u.measureAt)
	case u.disksUnknown:
		return true
	}
	return u.growthBound > max(u.headroom()/4, minGrowth) || u.growthBound > 0 && !now.Before(u.measureAt)
}

// recordMeasurement takes a measurement's result. The growthBefore argument is growthBound as it was when the measurement
// began.
func (u *usage) recordMeasurement(m link.Measured, openDeleted, growthBefore int64, paused bool, now time.Time) {
	used := m.Total + openDeleted
	u.cpu.spent, u.cpu.unanswered = 0, false
	u.bystanderUntil = time.Time{}
	if growthBefore > minGrowth && used-u.used <= growthBefore/2 {
		u.bystanderUntil = now.Add(bystanderPeriod)
	}
	if paused {
		// A paused sandbox cannot report its open deleted files, so the growth that was not found may be in those files.
		growthBefore = min(growthBefore, max(used-u.used, 0))
	}
	if !u.measured || !u.underReserve() {
		u.baseline = used
	}
	u.measured, u.used, u.openDeleted = true, used, openDeleted
	u.growthBound = max(u.growthBound-growthBefore, 0)
	u.sizeUnreliable, u.measureErr = m.Hidden, nil
	u.measureAt, u.notBefore = now.Add(remeasureInterval), now
	if u.disksUnknown || u.sizeUnreliable && u.breach != "" {
		u.notBefore = now.Add(firstMeasureDelay)
	}
}

// awaitingMeasurement reports whether a measurement is in progress or the last one failed.
func (u *usage) awaitingMeasurement() bool { return !u.waitingSince.IsZero() || u.measureErr != nil }

// mayBeOverLimit reports whether the project may have written past a limit since it was measured. Growth of its disk is not
// enough evidence, since others write there too: its sandboxes must also have used enough CPU.
func (u *usage) mayBeOverLimit(now time.Time) bool {
	overdue := !u.waitingSince.IsZero() && now.Sub(u.waitingSince) > bystanderTimeout
	excused := now.Before(u.bystanderUntil) && !overdue && u.measureErr == nil
	headroom := max(u.headroom(), minGrowth)
	return u.awaitingMeasurement() && u.growthBound > headroom && u.cpu.mayHaveWritten(headroom) && !excused
}

// currentBreach returns the reason why the project's sandboxes may not run now, or "" if they may.
func (u *usage) currentBreach(now time.Time) protocol.Breach {
	switch {
	case !u.limits.Limited():
		return ""
	case u.limits.Allowance > 0 && u.used > int64(u.limits.Allowance):
		return protocol.BreachAllowance
	case u.room.aboveFloor() < 0, u.measured && u.headroom() < 0:
		return protocol.BreachReserve
	case u.earlyPause != nil:
		return u.earlyPause.breach()
	case u.sizeUnreliable, u.mayBeOverLimit(now):
		return protocol.BreachUnmeasured
	}
	return ""
}

// updateBreach sets breach to currentBreach. A breach of the allowance is lifted only when the user asks to resume.
// Otherwise the program that filled the project would refill it while the user was still deleting files.
func (u *usage) updateBreach(now time.Time, userAsked bool) {
	if breach := u.currentBreach(now); breach != u.breach && (userAsked || u.breach != protocol.BreachAllowance) {
		u.breach, u.breachSince = breach, now
	}
}

// explain returns the message for the user about a breach.
func (u *usage) explain(breach protocol.Breach) string {
	openDeleted := ""
	if u.openDeleted > minGrowth {
		openDeleted = fmt.Sprintf(" Programs still hold %s of deleted files open, which a restart frees.", formatSize(u.openDeleted))
	}
	switch {
	case breach == "":
		return ""
	case breach == protocol.BreachAllowance && u.used <= int64(u.limits.Allowance):
		return fmt.Sprintf("The project went over its disk allowance of %s, and is now within it again.",
			formatSize(int64(u.limits.Allowance)))
	case breach == protocol.BreachAllowance:
		return fmt.Sprintf("The project and its home take %s of disk, and are allowed %s (disk.allowance). Delete some files to go on.%s",
			formatSize(u.used), formatSize(int64(u.limits.Allowance)), openDeleted)
	case breach == protocol.BreachReserve && !u.underReserve():
		return "The project writes so fast that its disk could fill before it is paused again (disk.reserve). " +
			"Delete some files, or restart the session to end what is writing." + openDeleted
	case breach == protocol.BreachReserve:
		return fmt.Sprintf("The project's disk has less than the %s of free space that must be kept (disk.reserve). "+
			"Delete some files, or have the operator make room.%s", formatSize(u.room.Reserve), openDeleted)
	case u.measureErr != nil:
		return protocol.Errorf("", "The project may be over a limit on its disk, and cannot be measured: %v", u.measureErr).Fit().Message
	case u.sizeUnreliable && u.measured:
		return fmt.Sprintf("The project cannot be measured against its disk allowance: it has folders that cannot be read, "+
			"or are nested over %d deep. Delete them to go on.", protocol.MaxDiskDepth)
	}
	return "The project may be over a limit on its disk, and is being measured."
}

func formatSize(size int64) string {
	if size < 1<<30 {
		return fmt.Sprintf("%.4g MiB", math.Ceil(float64(size)/(1<<20)))
	}
	return fmt.Sprintf("%.6g GiB", math.Ceil(float64(size)/(1<<30)*100)/100)
}
