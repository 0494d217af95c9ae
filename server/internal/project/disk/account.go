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
	// grace is how much a project may still grow while its disk is under the reserve.
	grace = 16 << 20
	// leastGrowth is the least that is worth measuring for.
	leastGrowth = 1 << 20
	// firstLook is when a project is first measured, and routine how often after that,
	// in case others' deleting has hidden its growth.
	firstLook = 30 * time.Second
	routine   = 10 * time.Minute
	// retry is the wait after a measurement that told nothing.
	retry = 5 * time.Second
	// slow is how long a bystander that may be over its limit runs on unmeasured.
	slow = 5 * time.Second
	// bystanderLife is how long a project that was found not to be the writer is taken for a bystander.
	bystanderLife = 10 * time.Second
	// brief is how long a pause for a measurement goes unexplained.
	brief = 3 * time.Second
)

// Room is the free space of a disk, and how much of that must be kept.
type Room struct{ Free, Reserve int64 }

// Tightest returns the room of the disk that has the least to spare.
func Tightest(disks []workspace.Disk, limits config.Disk) Room {
	tightest := Room{Free: math.MaxInt64}
	for _, disk := range disks {
		if room := (Room{disk.Free, limits.ReserveOn(disk.Size)}); room.Free-room.Reserve < tightest.Free-tightest.Reserve {
			tightest = room
		}
	}
	return tightest
}

// account is what is known of one project. Its methods only decide, and do nothing.
type account struct {
	project store.Project
	limits  config.Disk
	// turn holds a token during a measurement. enforcing is held while sandboxes are paused or resumed.
	turn      chan struct{}
	enforcing sync.Mutex

	// The rest is guarded by the Warden's mu.

	// known says that it has been measured. Used includes held.
	known      bool
	used, held int64
	// baseline is what it used before its disk fell under the reserve.
	baseline int64
	// grown is how much its disks have filled since, which it cannot have outgrown.
	grown int64
	room  Room
	// filled is each disk's Used when it was last seen, however long ago. So what a
	// sandbox writes while it starts and stops is counted too.
	filled map[string]int64
	// bystanderUntil is set by a measurement which found that most of that growth was not its own.
	bystanderUntil time.Time
	cpu            activity
	trend          trend
	brake          *brake
	// hidden says that used is not to be believed, and blind that grown is not.
	hidden, blind bool
	failure       error
	// lookAt is the time for the next measurement, and notBefore the earliest.
	lookAt, notBefore time.Time
	// waitingSince is set while one has been asked for.
	waitingSince time.Time

	breach protocol.Breach
	since  time.Time
	// told is why the user sees its sandboxes paused.
	told string
	// frozen says that they have been paused, and not yet resumed.
	frozen, failing bool
	// everFrozen says that this server has paused them, or tried to.
	everFrozen bool
}

func newAccount(p store.Project, limits config.Disk, now time.Time) *account {
	return &account{
		project: p, limits: limits, turn: make(chan struct{}, 1),
		room: Tightest(nil, limits), filled: map[string]int64{}, lookAt: now.Add(firstLook),
	}
}

// see takes a reading of its disks, and returns how much they have filled since the last.
func (a *account) see(disks []workspace.Disk) (grown int64) {
	for _, disk := range disks {
		if before, seen := a.filled[disk.ID]; seen {
			grown += max(disk.Used-before, 0)
		}
		a.filled[disk.ID] = disk.Used
	}
	if len(disks) > 0 {
		a.room = Tightest(disks, a.limits)
	}
	return grown
}

func (a *account) short() bool { return a.room.Free < a.room.Reserve }

// headroom is how much it may still grow by the last measurement.
func (a *account) headroom() int64 {
	most := int64(math.MaxInt64)
	if a.limits.Allowance > 0 {
		most = int64(a.limits.Allowance) - a.used
	}
	if a.short() {
		most = min(most, a.baseline+grace-a.used)
	}
	return most
}

// due reports whether to measure it now. That is well before it can have reached a
// limit, so that by then it is known whether it is the one that writes.
func (a *account) due(now time.Time) bool {
	switch {
	case !a.waitingSince.IsZero() || now.Before(a.notBefore):
		return false
	case a.breach != "":
		return a.breach == protocol.BreachUnmeasured && (a.brake == nil || a.brake.stopped)
	case !a.limits.Limited() || a.frozen:
		return false
	case a.limits.Reserve > 0 && a.grown > max((a.room.Free-a.room.Reserve)/2, grace):
		return true
	case !a.known:
		return a.short() || a.grown > a.headroom()/8 || !now.Before(a.lookAt)
	case a.blind:
		return true
	}
	return a.grown > max(a.headroom()/4, leastGrowth) || a.grown > 0 && !now.Before(a.lookAt)
}

// measured takes a result. Grown is the growth that came before the measurement began.
func (a *account) measured(m link.Measured, held, grown int64, paused bool, now time.Time) {
	used := m.Total + held
	a.cpu.spent, a.cpu.silent = 0, false
	if a.bystanderUntil = (time.Time{}); grown > leastGrowth && used-a.used <= grown/2 {
		a.bystanderUntil = now.Add(bystanderLife)
	}
	if paused {
		// A paused sandbox cannot say what it holds open, so the rest of the growth may be that.
		grown = min(grown, max(used-a.used, 0))
	}
	if !a.known || !a.short() {
		a.baseline = used
	}
	a.known, a.used, a.held, a.grown, a.hidden, a.failure = true, used, held, max(a.grown-grown, 0), m.Hidden, nil
	if a.lookAt, a.notBefore = now.Add(routine), now; a.blind || a.hidden && a.breach != "" {
		a.notBefore = now.Add(firstLook)
	}
}

// inDoubt reports whether it is waiting for a measurement, or has failed to get one.
func (a *account) inDoubt() bool { return !a.waitingSince.IsZero() || a.failure != nil }

// suspect reports whether it may have written past a limit since it was measured. That
// its disk has filled is not enough: others write there too.
func (a *account) suspect(now time.Time) bool {
	overdue := !a.waitingSince.IsZero() && now.Sub(a.waitingSince) > slow
	excused := now.Before(a.bystanderUntil) && !overdue && a.failure == nil
	headroom := max(a.headroom(), leastGrowth)
	return a.inDoubt() && a.grown > headroom && a.cpu.mayHaveWritten(headroom) && !excused
}

// verdict says why its sandboxes may not run now, if they may not.
func (a *account) verdict(now time.Time) protocol.Breach {
	switch {
	case !a.limits.Limited():
		return ""
	case a.limits.Allowance > 0 && a.used > int64(a.limits.Allowance):
		return protocol.BreachAllowance
	case a.room.aboveFloor() < 0, a.known && a.headroom() < 0:
		return protocol.BreachReserve
	case a.brake != nil:
		return a.brake.breach()
	case a.hidden, a.suspect(now):
		return protocol.BreachUnmeasured
	}
	return ""
}

// judge updates the breach. One of the allowance lasts until the user asks to go on,
// or a program that filled the project would refill it while they were still deleting.
func (a *account) judge(now time.Time, asked bool) {
	if verdict := a.verdict(now); verdict != a.breach && (asked || a.breach != protocol.BreachAllowance) {
		a.breach, a.since = verdict, now
	}
}

// why explains a breach to the user.
func (a *account) why(breach protocol.Breach) string {
	held := ""
	if a.held > leastGrowth {
		held = fmt.Sprintf(" Programs still hold %s of deleted files open, which a restart frees.", inWords(a.held))
	}
	switch {
	case breach == "":
		return ""
	case breach == protocol.BreachAllowance && a.used <= int64(a.limits.Allowance):
		return fmt.Sprintf("The project went over its disk allowance of %s, and is now within it again.", inWords(int64(a.limits.Allowance)))
	case breach == protocol.BreachAllowance:
		return fmt.Sprintf("The project and its home take %s of disk, and are allowed %s (disk.allowance). Delete some files to go on.%s",
			inWords(a.used), inWords(int64(a.limits.Allowance)), held)
	case breach == protocol.BreachReserve && !a.short():
		return "The project writes so fast that its disk could fill before it is paused again (disk.reserve). " +
			"Delete some files, or restart the session to end what is writing." + held
	case breach == protocol.BreachReserve:
		return fmt.Sprintf("The project's disk has less than the %s of free space that must be kept (disk.reserve). Delete some files, or have the operator make room.%s",
			inWords(a.room.Reserve), held)
	case a.failure != nil:
		return protocol.Errorf("", "The project may be over a limit on its disk, and cannot be measured: %v", a.failure).Fit().Message
	case a.hidden && a.known:
		return fmt.Sprintf("The project cannot be measured against its disk allowance: it has folders that cannot be read, or are nested over %d deep. Delete them to go on.", protocol.MaxDiskDepth)
	}
	return "The project may be over a limit on its disk, and is being measured."
}

func inWords(size int64) string {
	if size < 1<<30 {
		return fmt.Sprintf("%.4g MiB", math.Ceil(float64(size)/(1<<20)))
	}
	return fmt.Sprintf("%.6g GiB", math.Ceil(float64(size)/(1<<30)*100)/100)
}
