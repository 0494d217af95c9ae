package disk

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/project/workspace"
	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

const mib = 1 << 20

type project struct {
	size, openDeleted, lastOpenDeleted int64
	stopped, paused, hidden            bool
	why                                string
	measurements, pauses, suspensions  int
	// cpu is the processor time that the project has used. If silent is set, it does not report that time.
	cpu    time.Duration
	silent bool
	// overshoot is how much the project still writes after it is told to pause.
	overshoot int64
}

// host is a fake disk of 1,000 MiB with two projects. Tests change its fields only while the Enforcer is idle.
type host struct {
	t        *testing.T
	enforcer *Enforcer

	mu                   sync.Mutex
	now                  time.Time
	alice, bob           project
	size, others         int64
	measureErr, pauseErr error
	spaceErr             error
	receipts, breaches   []string
}

var alice = store.Project{ID: "alice"}

// newHost returns a host whose two projects have both been measured.
func newHost(t *testing.T, limits config.Disk) *host {
	h := &host{t: t, size: 1000 * mib, now: time.Unix(1e9, 0)}
	h.restart(limits)
	h.advance(0)
	h.advance(firstMeasureDelay)
	return h
}

func (h *host) restart(limits config.Disk) {
	h.enforcer = New(Options{
		Limits: limits, Disks: h, Sandboxes: h, Log: slog.New(slog.DiscardHandler), Now: func() time.Time { return h.now },
		Coalesce: func(r protocol.Receipt) {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.receipts = append(h.receipts, r.Action)
			h.breaches = append(h.breaches, r.Detail["breach"])
		},
	})
}

// advance moves the clock on, and polls until the Enforcer has finished reacting.
func (h *host) advance(d time.Duration) {
	h.now = h.now.Add(d)
	for range 3 {
		h.enforcer.poll(h.t.Context())
		h.enforcer.tasks.Wait()
	}
}

func (h *host) projects() map[string]*project {
	return map[string]*project{"alice": &h.alice, "bob": &h.bob}
}

func (h *host) InUse() map[string]ProjectState {
	states := map[string]ProjectState{}
	for id, p := range h.projects() {
		if !p.stopped {
			states[id] = ProjectState{Project: store.Project{ID: id}, Paused: p.paused, Running: !p.paused}
		}
	}
	return states
}

func (h *host) SetPaused(_ context.Context, id string, paused bool, why string) error {
	if p := h.projects()[id]; h.pauseErr == nil && !p.stopped {
		h.mu.Lock()
		defer h.mu.Unlock()
		if paused && !p.paused {
			p.pauses, p.size = p.pauses+1, p.size+p.overshoot
		}
		p.paused, p.why = paused, why
	}
	return h.pauseErr
}

func (h *host) Measure(_ context.Context, of store.Project, deletePath, _ string) (link.Measured, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.projects()[of.ID]
	if p.measurements++; deletePath != "" {
		p.size = 0
	}
	return link.Measured{Total: p.size, Hidden: p.hidden}, h.measureErr
}

func (h *host) OpenDeleted(_ context.Context, id string) int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.projects()[id]
	if !p.paused {
		p.lastOpenDeleted = p.openDeleted
	}
	return p.lastOpenDeleted
}

func (h *host) CPUTime(_ context.Context, id string) (time.Duration, bool) {
	p := h.projects()[id]
	return p.cpu, !p.silent
}

func (h *host) SuspendPrograms(id string) { h.projects()[id].suspensions++ }

func (*host) Group(store.WorkspaceRef) string { return "" }

func (h *host) Space(context.Context, string) ([]workspace.Disk, error) {
	if h.spaceErr != nil {
		return nil, h.spaceErr
	}
	used := h.alice.size + h.alice.openDeleted + h.bob.size + h.others
	return []workspace.Disk{{ID: "disk", Size: h.size, Free: h.size - used, Used: used}}, nil
}

// want checks that each project is paused with a reason that contains the given words. For "" the project must be running.
func (h *host) want(alice, bob string) {
	h.t.Helper()
	for p, words := range map[*project]string{&h.alice: alice, &h.bob: bob} {
		if p.paused != (words != "") || !strings.Contains(p.why, words) {
			h.t.Fatalf("got %+v and %+v, want %q and %q", h.alice, h.bob, alice, bob)
		}
	}
}

func (h *host) wantRefusal(words string) {
	h.t.Helper()
	err := h.enforcer.Admit(h.t.Context(), alice)
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok || refusal.Code != protocol.CodeDiskFull || !strings.Contains(refusal.Message, words) {
		h.t.Fatalf("got %v, want a refusal with %q", err, words)
	}
}

func (h *host) admit() {
	h.t.Helper()
	if err := h.enforcer.Admit(h.t.Context(), alice); err != nil {
		h.t.Fatal(err)
	}
}

var allowance = config.Disk{Allowance: 100 * mib}

func TestAProjectOverItsAllowanceStaysPausedUntilItsUserAsks(t *testing.T) {
	h := newHost(t, allowance)
	for !h.alice.paused && h.alice.size < 200*mib {
		h.alice.size += 5 * mib
		h.advance(interval)
	}
	h.want("take 105 MiB of disk, and are allowed 100 MiB", "")
	h.wantRefusal("disk.allowance")
	if use, err := h.enforcer.Delete(t.Context(), alice, "/workspace/big"); err != nil || use.Breach != "" || use.Used != 0 {
		t.Fatalf("got %+v, %v", use, err)
	}
	h.advance(remeasureInterval)
	h.want("within it again", "")
	h.admit()
	h.want("", "")
	if !slices.Equal(h.receipts, []string{"disk.pause", "disk.resume"}) {
		t.Errorf("got the receipts %q", h.receipts)
	}
}

func TestAQuietDiskCostsNoMeasurement(t *testing.T) {
	h := newHost(t, allowance)
	h.advance(10 * remeasureInterval)
	h.others += 10 * mib
	h.admit()
	if off := newHost(t, config.Disk{}); h.alice.measurements != 1 || off.alice.measurements != 0 {
		t.Errorf("got %d measurements, and %d with no limits", h.alice.measurements, off.alice.measurements)
	}
}

func TestWhatIsWrittenWhileASandboxStopsIsCounted(t *testing.T) {
	h := newHost(t, allowance)
	h.alice.stopped = true
	h.alice.size += 150 * mib
	h.advance(interval)
	h.admit()
	h.alice.stopped = false
	h.advance(interval)
	h.want("disk.allowance", "")
}

func TestDeletedFilesThatAreOpenCount(t *testing.T) {
	h := newHost(t, allowance)
	h.alice.openDeleted = 120 * mib
	h.advance(interval)
	h.want("120 MiB of deleted files", "")
}

func TestWhatIsHeldOpenDuringAPauseIsFoundAfterIt(t *testing.T) {
	h := newHost(t, config.Disk{Allowance: 100 * mib})
	h.alice.hidden, h.alice.size = true, 30*mib
	h.advance(0)
	h.advance(silentPause)
	h.want("cannot be measured", "")
	h.alice.hidden, h.alice.openDeleted = false, 90*mib
	h.enforcer.projects["alice"].growthBound += 90 * mib // As if written just before the pause took hold.
	h.advance(firstMeasureDelay)
	h.want("deleted files open", "")
}

func TestTheReservePausesTheWriterAndThenEveryone(t *testing.T) {
	h := newHost(t, config.Disk{Reserve: 400 * mib})
	for !h.alice.paused && h.alice.size < 700*mib {
		h.alice.size += 5 * mib
		h.advance(interval)
	}
	h.want("disk.reserve", "")
	if h.alice.size > 605*mib+reserveGrace {
		t.Errorf("it wrote %d MiB", h.alice.size/mib)
	}
	h.wantRefusal("disk.reserve")
	h.others = 200 * mib
	h.advance(interval)
	h.want("disk.reserve", "disk.reserve")
	h.others, h.alice.size = 0, 0
	h.advance(interval)
	h.want("", "")
}

func TestAProjectThatCannotBeMeasuredIsPausedUntilItCanBe(t *testing.T) {
	h := newHost(t, allowance)
	h.bob.stopped, h.measureErr, h.others = true, errors.New("no helper"), 150*mib
	h.advance(interval)
	h.alice.cpu += interval
	h.advance(interval)
	h.advance(silentPause)
	h.want("cannot be measured: no helper", "")
	h.measureErr, h.alice.hidden = nil, true
	h.advance(retryDelay)
	h.want("folders that cannot be read", "")
	h.wantRefusal("folders that cannot be read")
	h.alice.hidden = false
	h.advance(firstMeasureDelay)
	h.want("", "")
}

func TestAProjectIsMeasuredOftenWhileItsDiskCannotBeSeen(t *testing.T) {
	h := newHost(t, allowance)
	h.spaceErr = errors.New("no answer")
	h.advance(interval)
	h.alice.size = 150 * mib
	h.advance(firstMeasureDelay)
	h.want("disk.allowance", "")
}

func TestAPauseThatFailsIsTriedAgain(t *testing.T) {
	h := newHost(t, allowance)
	h.pauseErr, h.alice.size = errors.New("the engine is down"), 150*mib
	h.advance(interval)
	h.want("", "")
	if h.alice.suspensions == 0 || h.bob.suspensions > 0 {
		t.Errorf("meanwhile only the writer is to be halted: got %+v and %+v", h.alice, h.bob)
	}
	h.pauseErr = nil
	h.advance(interval)
	h.want("disk.allowance", "")
	if len(h.receipts) != 1 {
		t.Errorf("got the receipts %q", h.receipts)
	}
}

func TestANewServerResumesOnlyWhatIsWithinItsLimits(t *testing.T) {
	h := newHost(t, allowance)
	h.alice.size, h.alice.paused, h.bob.paused = 150*mib, true, true
	h.restart(allowance)
	h.advance(interval)
	h.want("disk.allowance", "")
	h.restart(config.Disk{})
	h.advance(interval)
	h.want("", "")
}

func TestASlowMeasurementPausesOnlyABystanderThatMayBeOver(t *testing.T) {
	now := time.Unix(1e9, 0)
	for grown, want := range map[int64]protocol.Breach{90 * mib: "", 110 * mib: protocol.BreachUnmeasured} {
		u := newUsage(alice, allowance, now)
		u.growthBound, u.waitingSince, u.cpu.spent, u.bystanderUntil = grown, now, time.Second, now.Add(bystanderPeriod)
		early, late := u.currentBreach(now.Add(bystanderTimeout)), u.currentBreach(now.Add(bystanderTimeout+1))
		if early != "" || late != want {
			t.Errorf("after %d MiB: got %q and then %q", grown/mib, early, late)
		}
	}
}

func TestTheTightestDiskDecides(t *testing.T) {
	disks := []workspace.Disk{{Size: 1000, Free: 150}, {Size: 10_000, Free: 520}}
	if got := Tightest(disks, config.Disk{Reserve: 500, FitReserve: true}); got != (Room{Free: 520, Reserve: 500}) {
		t.Errorf("got %+v", got)
	}
}

func TestAPauseThatTurnsOutToBeForTheReserveGetsItsReceipt(t *testing.T) {
	h := newHost(t, config.Disk{Allowance: 100 * mib})
	u := h.enforcer.usageOf(alice)
	for _, breach := range []protocol.Breach{protocol.BreachUnmeasured, protocol.BreachReserve, protocol.BreachReserve} {
		u.breach, u.breachSince = breach, h.now.Add(-silentPause)
		if err := h.enforcer.enforce(t.Context(), u); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(h.breaches, []string{"", string(protocol.BreachReserve)}) {
		t.Errorf("got the receipts %q, for %q", h.receipts, h.breaches)
	}
}
