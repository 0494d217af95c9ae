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
	size, held, lastHeld    int64
	stopped, frozen, hidden bool
	why                     string
	surveys, pauses, halts  int
	// cpu is what it has used. A silent one does not say.
	cpu    time.Duration
	silent bool
	// slip is what it still writes once it is told to pause.
	slip int64
}

// host stands in for a disk of 1,000 MiB with two projects. Its fields are changed only
// while the Warden is at rest.
type host struct {
	t      *testing.T
	warden *Warden

	mu                   sync.Mutex
	now                  time.Time
	alice, bob           project
	size, others         int64
	surveyErr, freezeErr error
	spaceErr             error
	receipts             []string
}

var alice = store.Project{ID: "alice"}

// newHost has measured both projects.
func newHost(t *testing.T, limits config.Disk) *host {
	h := &host{t: t, size: 1000 * mib, now: time.Unix(1e9, 0)}
	h.restart(limits)
	h.pass(0)
	h.pass(firstLook)
	return h
}

func (h *host) restart(limits config.Disk) {
	h.warden = New(Options{
		Limits: limits, Disks: h, Sandboxes: h, Log: slog.New(slog.DiscardHandler), Now: func() time.Time { return h.now },
		Fold: func(r protocol.Receipt) {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.receipts = append(h.receipts, r.Action)
		},
	})
}

// pass moves the clock on, and lets the Warden settle.
func (h *host) pass(d time.Duration) {
	h.now = h.now.Add(d)
	for range 3 {
		h.warden.look(h.t.Context())
		h.warden.tasks.Wait()
	}
}

func (h *host) projects() map[string]*project {
	return map[string]*project{"alice": &h.alice, "bob": &h.bob}
}

func (h *host) InUse() map[string]Tenant {
	tenants := map[string]Tenant{}
	for id, p := range h.projects() {
		if !p.stopped {
			tenants[id] = Tenant{Project: store.Project{ID: id}, Frozen: p.frozen, Running: !p.frozen}
		}
	}
	return tenants
}

func (h *host) Freeze(id string, frozen bool, why string) error {
	if p := h.projects()[id]; h.freezeErr == nil && !p.stopped {
		h.mu.Lock()
		defer h.mu.Unlock()
		if frozen && !p.frozen {
			p.pauses, p.size = p.pauses+1, p.size+p.slip
		}
		p.frozen, p.why = frozen, why
	}
	return h.freezeErr
}

func (h *host) Measure(_ context.Context, of store.Project, purge, _ string) (link.Measured, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.projects()[of.ID]
	if p.surveys++; purge != "" {
		p.size = 0
	}
	return link.Measured{Total: p.size, Hidden: p.hidden}, h.surveyErr
}

func (h *host) Held(_ context.Context, id string) int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.projects()[id]
	if !p.frozen {
		p.lastHeld = p.held
	}
	return p.lastHeld
}

func (h *host) CPUTime(_ context.Context, id string) (time.Duration, bool) {
	p := h.projects()[id]
	return p.cpu, !p.silent
}

func (h *host) Halt(id string) { h.projects()[id].halts++ }

func (*host) Group(store.WorkspaceRef) string { return "" }

func (h *host) Space(context.Context, string) ([]workspace.Disk, error) {
	if h.spaceErr != nil {
		return nil, h.spaceErr
	}
	used := h.alice.size + h.alice.held + h.bob.size + h.others
	return []workspace.Disk{{ID: "disk", Size: h.size, Free: h.size - used, Used: used}}, nil
}

// want checks why each is paused. With "" it must run.
func (h *host) want(alice, bob string) {
	h.t.Helper()
	for p, words := range map[*project]string{&h.alice: alice, &h.bob: bob} {
		if p.frozen != (words != "") || !strings.Contains(p.why, words) {
			h.t.Fatalf("got %+v and %+v, want %q and %q", h.alice, h.bob, alice, bob)
		}
	}
}

func (h *host) wantRefusal(words string) {
	h.t.Helper()
	err := h.warden.Admit(h.t.Context(), alice)
	if refusal, ok := errors.AsType[*protocol.Error](err); !ok || refusal.Code != protocol.CodeDiskFull || !strings.Contains(refusal.Message, words) {
		h.t.Fatalf("got %v, want a refusal with %q", err, words)
	}
}

func (h *host) admit() {
	h.t.Helper()
	if err := h.warden.Admit(h.t.Context(), alice); err != nil {
		h.t.Fatal(err)
	}
}

var allowance = config.Disk{Allowance: 100 * mib}

func TestAProjectOverItsAllowanceStaysPausedUntilItsUserAsks(t *testing.T) {
	h := newHost(t, allowance)
	for !h.alice.frozen && h.alice.size < 200*mib {
		h.alice.size += 5 * mib
		h.pass(interval)
	}
	h.want("take 105 MiB of disk, and are allowed 100 MiB", "")
	h.wantRefusal("disk.allowance")
	if use, err := h.warden.Delete(t.Context(), alice, "/workspace/big"); err != nil || use.Breach != "" || use.Used != 0 {
		t.Fatalf("got %+v, %v", use, err)
	}
	h.pass(routine)
	h.want("within it again", "")
	h.admit()
	h.want("", "")
	if !slices.Equal(h.receipts, []string{"disk.pause", "disk.resume"}) {
		t.Errorf("got the receipts %q", h.receipts)
	}
}

func TestAQuietDiskCostsNoMeasurement(t *testing.T) {
	h := newHost(t, allowance)
	h.pass(10 * routine)
	h.others += 10 * mib
	h.admit()
	if off := newHost(t, config.Disk{}); h.alice.surveys != 1 || off.alice.surveys != 0 {
		t.Errorf("got %d measurements, and %d with no limits", h.alice.surveys, off.alice.surveys)
	}
}

func TestWhatIsWrittenWhileASandboxStopsIsCounted(t *testing.T) {
	h := newHost(t, allowance)
	h.alice.stopped = true
	h.alice.size += 150 * mib
	h.pass(interval)
	h.admit()
	h.alice.stopped = false
	h.pass(interval)
	h.want("disk.allowance", "")
}

func TestDeletedFilesThatAreOpenCount(t *testing.T) {
	h := newHost(t, allowance)
	h.alice.held = 120 * mib
	h.pass(interval)
	h.want("120 MiB of deleted files", "")
}

func TestWhatIsHeldOpenDuringAPauseIsFoundAfterIt(t *testing.T) {
	h := newHost(t, config.Disk{Allowance: 100 * mib})
	h.alice.hidden, h.alice.size = true, 30*mib
	h.pass(0)
	h.pass(brief)
	h.want("cannot be measured", "")
	h.alice.hidden, h.alice.held = false, 90*mib
	h.warden.accounts["alice"].grown += 90 * mib // As if written just before the pause took hold.
	h.pass(firstLook)
	h.want("deleted files open", "")
}

func TestTheReservePausesTheWriterAndThenEveryone(t *testing.T) {
	h := newHost(t, config.Disk{Reserve: 400 * mib})
	for !h.alice.frozen && h.alice.size < 700*mib {
		h.alice.size += 5 * mib
		h.pass(interval)
	}
	if h.want("disk.reserve", ""); h.alice.size > 605*mib+grace {
		t.Errorf("it wrote %d MiB", h.alice.size/mib)
	}
	h.wantRefusal("disk.reserve")
	h.others = 200 * mib
	h.pass(interval)
	h.want("disk.reserve", "disk.reserve")
	h.others, h.alice.size = 0, 0
	h.pass(interval)
	h.want("", "")
}

func TestAProjectThatCannotBeMeasuredIsPausedUntilItCanBe(t *testing.T) {
	h := newHost(t, allowance)
	h.bob.stopped, h.surveyErr, h.others = true, errors.New("no helper"), 150*mib
	h.pass(interval)
	h.alice.cpu += interval
	h.pass(interval)
	h.pass(brief)
	h.want("cannot be measured: no helper", "")
	h.surveyErr, h.alice.hidden = nil, true
	h.pass(retry)
	h.want("folders that cannot be read", "")
	h.wantRefusal("folders that cannot be read")
	h.alice.hidden = false
	h.pass(firstLook)
	h.want("", "")
}

func TestAProjectIsMeasuredOftenWhileItsDiskCannotBeSeen(t *testing.T) {
	h := newHost(t, allowance)
	h.spaceErr = errors.New("no answer")
	h.pass(interval)
	h.alice.size = 150 * mib
	h.pass(firstLook)
	h.want("disk.allowance", "")
}

func TestAPauseThatFailsIsTriedAgain(t *testing.T) {
	h := newHost(t, allowance)
	h.freezeErr, h.alice.size = errors.New("the engine is down"), 150*mib
	h.pass(interval)
	if h.want("", ""); h.alice.halts == 0 || h.bob.halts > 0 {
		t.Errorf("meanwhile only the writer is to be halted: got %+v and %+v", h.alice, h.bob)
	}
	h.freezeErr = nil
	h.pass(interval)
	if h.want("disk.allowance", ""); len(h.receipts) != 1 {
		t.Errorf("got the receipts %q", h.receipts)
	}
}

func TestANewServerResumesOnlyWhatIsWithinItsLimits(t *testing.T) {
	h := newHost(t, allowance)
	h.alice.size, h.alice.frozen, h.bob.frozen = 150*mib, true, true
	h.restart(allowance)
	h.pass(interval)
	h.want("disk.allowance", "")
	h.restart(config.Disk{})
	h.pass(interval)
	h.want("", "")
}

func TestASlowMeasurementPausesOnlyABystanderThatMayBeOver(t *testing.T) {
	now := time.Unix(1e9, 0)
	for grown, want := range map[int64]protocol.Breach{90 * mib: "", 110 * mib: protocol.BreachUnmeasured} {
		a := newAccount(alice, allowance, now)
		a.grown, a.waitingSince, a.cpu.spent, a.bystanderUntil = grown, now, time.Second, now.Add(bystanderLife)
		if early, late := a.verdict(now.Add(slow)), a.verdict(now.Add(slow+1)); early != "" || late != want {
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
