package disk

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/config"
)

const gib = 1 << 30

var defaults = config.Default(func(string) string { return "" }).Disk

// run lets the Enforcer poll at its own pace for a while, and calls step with the time between each two polls.
func (h *host) run(total time.Duration, step func(time.Duration)) {
	for end := h.now.Add(total); h.now.Before(end); {
		wait := h.enforcer.poll(h.t.Context())
		h.enforcer.tasks.Wait()
		h.now = h.now.Add(wait)
		step(wait)
	}
}

func bytesIn(d time.Duration, rate int64) int64 { return int64(d.Seconds() * float64(rate)) }

// write has Alice write at a rate for as long as she runs, and up to a size.
func (h *host) write(rate, size int64, latency time.Duration) {
	h.alice.overshoot = bytesIn(latency, rate)
	step := func(d time.Duration) {
		if h.alice.size >= size {
			h.alice.overshoot = 0
		} else if !h.alice.paused {
			h.alice.size, h.alice.cpu = h.alice.size+bytesIn(d, rate), h.alice.cpu+d
		}
	}
	for end := h.now.Add(time.Minute); h.now.Before(end) && h.alice.size < size && h.alice.why == ""; {
		h.run(interval, step)
	}
	h.run(time.Second, step)
}

func TestUnderTheDefaultsAFastWriterDoesNotFillTheDisk(t *testing.T) {
	for _, c := range []struct {
		size, free, rate int64
		latency          time.Duration
	}{
		{500 * gib, 15 * gib, 3 * gib, 100 * time.Millisecond},
		{500 * gib, 15 * gib, 3 * gib, 700 * time.Millisecond},
		{500 * gib, 3 * gib, 6 * gib, 100 * time.Millisecond},
		{500 * gib, 8 * gib, 300 * mib, time.Second},
		{4 * gib, 4 * gib, 3 * gib, 200 * time.Millisecond},
		{400 * mib, 400 * mib, 2 * gib, 50 * time.Millisecond},
	} {
		for _, measureErr := range []error{nil, errors.New("no helper")} {
			t.Run(fmt.Sprint(c, measureErr), func(t *testing.T) {
				h := newHost(t, config.Disk{})
				h.size, h.others, h.measureErr, h.bob.stopped = c.size, c.size-c.free, measureErr, measureErr != nil
				h.restart(defaults)
				h.write(c.rate, c.size, c.latency)
				left := c.free - h.alice.size
				if left < defaults.ReserveOn(c.size)/2 || !h.alice.paused || h.alice.why == "" || h.bob.paused {
					t.Errorf("%d MiB are left, with %+v and %+v", left/mib, h.alice, h.bob)
				}
			})
		}
	}
}

func TestAFastWriteThatFitsRunsToItsEnd(t *testing.T) {
	h := newHost(t, config.Disk{})
	h.size, h.others = 500*gib, 490*gib
	h.restart(defaults)
	h.write(4*gib, 6*gib, 50*time.Millisecond)
	h.want("", "")
	if h.alice.size < 6*gib || h.alice.pauses == 0 || h.bob.pauses > 0 || len(h.receipts) > 0 {
		t.Errorf("got %+v and %+v, and the receipts %q", h.alice, h.bob, h.receipts)
	}
}

func TestAFastWriterGoesOnOnceThereIsRoomOrItHasEnded(t *testing.T) {
	for name, mend := range map[string]func(*host){
		"room":  func(h *host) { h.alice.size = 0 },
		"ended": func(h *host) { h.alice.stopped, h.alice.paused, h.alice.why = true, false, "" },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, defaults)
			h.write(2*gib, h.size, 100*time.Millisecond)
			h.want("writes so fast", "")
			h.wantRefusal("disk.reserve")
			mend(h)
			h.advance(interval)
			h.admit()
			h.want("", "")
		})
	}
}

func TestAnIdleProjectOnABusyDiskIsNeverPaused(t *testing.T) {
	for _, measureErr := range []error{nil, errors.New("no helper")} {
		h := newHost(t, config.Disk{})
		h.size = 500 * gib
		h.restart(config.Disk{Allowance: 100 * mib, Reserve: 2 * gib})
		// Alice has just been writing, and is near her allowance.
		h.write(100*mib, 70*mib, 0)
		h.measureErr = measureErr
		h.run(15*time.Second, func(d time.Duration) { h.others, h.alice.cpu = h.others+bytesIn(d, 2*gib), h.alice.cpu+d/200 })
		if h.alice.pauses+h.bob.pauses > 0 || len(h.receipts) > 0 {
			t.Errorf("with the error %v: got %+v and %+v, and the receipts %q", measureErr, h.alice, h.bob, h.receipts)
		}
	}
}

func TestAProjectIsPausedBeforeItsMeasurementOnlyIfItHasBeenBusy(t *testing.T) {
	now := time.Unix(1e9, 0)
	for cpu, want := range map[cpuActivity]bool{{}: false, {spent: idleCPU / 2}: false, {spent: idleCPU}: true, {unanswered: true}: true} {
		u := newUsage(alice, allowance, now)
		u.growthBound, u.waitingSince, u.cpu = 110*mib, now, cpu
		if early, late := u.mayBeOverLimit(now), u.mayBeOverLimit(now.Add(time.Minute)); early != want || late != want {
			t.Errorf("after %+v: got %v and then %v", cpu, early, late)
		}
	}
}

func TestASandboxThatHidesHowBusyItIsCountsAsAWriter(t *testing.T) {
	h := newHost(t, allowance)
	h.alice.silent, h.measureErr, h.others = true, errors.New("no helper"), 150*mib
	h.advance(interval)
	h.advance(silentPause)
	h.want("cannot be measured", "")
}
