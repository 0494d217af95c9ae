package securitytests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/client"
	"github.com/carrel-dev/carrel/server/protocol"
)

// workload is a user who works without pause, and a record of what the server has
// acknowledged. While the server runs, each field is used by only one activity.
type workload struct {
	*carrel
	terminal string
	// typed is every key so far, whether or not it arrived.
	typed []byte
	// saved is the number of the last save that was acknowledged or found.
	saved   int
	version string
	// tokens and started each had a receipt before their reply.
	tokens, started []string
	removed         []string
	starting        bool
	// receipts holds each one that a listing has shown, by number.
	receipts map[int64]protocol.Receipt

	// These count the operations that a kill interrupted.
	resent, unansweredSaves, cutStarts int
}

func TestKillingTheServerAtAnyMomentLosesNothing(t *testing.T) {
	t.Parallel()
	kills := shortOrLong(2, 50)
	onEachLink(t, func(t *testing.T, link string) {
		w := &workload{carrel: serve(t, link), version: protocol.ExpectAbsent, receipts: map[int64]protocol.Receipt{}}
		sh := w.connect().shell()
		sh.typeLine("stty raw -echo; echo ready-$((6*7)); exec cat >typed")
		sh.expect("ready-42")
		w.terminal = sh.id
		moments := rand.New(rand.NewPCG(1, uint64(len(link))))
		for range kills {
			w.runUntilKilled(time.Duration(moments.Int64N(int64(900 * time.Millisecond))))
			w.startServe()
			w.checkSave()
			w.checkSessions()
			w.checkReceipts()
			if t.Failed() {
				t.FailNow()
			}
		}
		w.checkTyping()
		t.Logf("%d kills over %d keys, %d saves, %d starts and %d receipts; "+
			"%d kills cut a start, %d lost keys on the way, and %d came between a save and its reply",
			kills, len(w.typed), w.saved, len(w.started), len(w.receipts), w.cutStarts, w.resent, w.unansweredSaves)
	})
}

// runUntilKilled kills the server this long after typing and saving are under way.
func (w *workload) runUntilKilled(after time.Duration) {
	ctx := testCtx(w.t)
	terminal := w.resumeTyping()
	check(w.t, errors.Join(w.typeKeys(terminal), w.save(ctx)))
	var killed atomic.Bool
	var activities sync.WaitGroup
	for name, step := range map[string]func() error{
		"typing":   func() error { return w.typeKeys(terminal) },
		"saving":   func() error { return w.save(ctx) },
		"starting": func() error { return w.startAndRemove(ctx) },
		"tokens":   func() error { return w.makeToken(ctx) },
	} {
		activities.Go(func() {
			// The interval keeps requests within the server's rate limit, which does not count keys.
			interval := 10 * time.Millisecond
			if name == "typing" {
				interval = time.Millisecond
			}
			ticker := time.NewTicker(interval)
			defer ticker.Stop()
			for ; !killed.Load(); <-ticker.C {
				if err := step(); err != nil {
					if !killed.Load() {
						w.t.Errorf("%s failed while the server lived: %v", name, err)
					}
					return
				}
			}
		})
	}
	<-time.After(after)
	killed.Store(true)
	w.server.stop(w.t, syscall.SIGKILL)
	activities.Wait()
	w.api.Close()
}

// resumeTyping sends again what did not arrive, as the IDE does.
func (w *workload) resumeTyping() *client.Terminal {
	terminal := must(w.connect().Attach(testCtx(w.t), protocol.Attach{Terminal: w.terminal, Writer: "typist0000000000"}))(w.t)
	arrived := terminal.Attached().Input
	if arrived > int64(len(w.typed)) {
		w.t.Fatalf("%d keys arrived, of %d", arrived, len(w.typed))
	} else if arrived < int64(len(w.typed)) {
		w.resent++
	}
	must(terminal.Write(w.typed[arrived:]))(w.t)
	return terminal
}

// typeKeys types the current offset, so that a lost or repeated part shows.
func (w *workload) typeKeys(terminal *client.Terminal) error {
	at := len(w.typed)
	w.typed = fmt.Appendf(w.typed, "%d ", at)
	for key := range slices.Chunk(w.typed[at:], 1) {
		if _, err := terminal.Write(key); err != nil {
			return err
		}
	}
	return nil
}

func (w *workload) checkTyping() {
	must(w.resumeTyping().Write([]byte("end")))(w.t)
	var got []byte
	eventually(w.t, "the last keys", func() bool {
		got = must(os.ReadFile(filepath.Join(w.project, "typed")))(w.t)
		return bytes.HasSuffix(got, []byte("end"))
	})
	if want := string(w.typed) + "end"; string(got) != want {
		w.t.Errorf("%d keys were typed, and the program read %d, or others", len(want), len(got))
	}
}

// fileContent is long enough to cross the link in several frames.
func fileContent(n int) string { return strings.Repeat(fmt.Sprintf("save %09d\n", n), 20_000) }

func (w *workload) save(ctx context.Context) error {
	info, err := w.api.Files(w.ready.Session).Write(ctx, "file", w.version, strings.NewReader(fileContent(w.saved+1)))
	if err == nil {
		w.saved, w.version = w.saved+1, info.Version
	}
	return err
}

func (w *workload) checkSave() {
	// The guest completes or discards an interrupted save by itself.
	in := w.connect()
	eventually(w.t, "no part of a save to be left", func() bool { return in.sh("ls -A | xargs") == "file typed" })
	content, version, err := w.api.Files(w.ready.Session).Read(testCtx(w.t), "file")
	check(w.t, err)
	if string(content) == fileContent(w.saved+1) {
		w.saved++
		w.unansweredSaves++
	} else if string(content) != fileContent(w.saved) {
		w.t.Errorf("save %d was acknowledged, and the file has %d bytes, from %.15q", w.saved, len(content), content)
	}
	w.version = version
}

func (w *workload) startAndRemove(ctx context.Context) error {
	first, err := w.api.Session(ctx, w.ready.Session)
	if err != nil {
		return err
	}
	w.starting = true
	session, err := w.api.NewSession(ctx, protocol.NewSession{Project: first.Project.ID})
	if err != nil {
		return err
	}
	w.starting, w.started = false, append(w.started, session.Container)
	if err := w.api.RemoveSession(ctx, session.ID); err != nil {
		return err
	}
	w.removed = append(w.removed, session.ID)
	return nil
}

// checkSessions wants each session that a kill caught to be usable, and the
// engine to have a container for each session and no other.
func (w *workload) checkSessions() {
	if w.starting {
		w.starting = false
		w.cutStarts++
	}
	for _, session := range must(w.api.Sessions(testCtx(w.t)))(w.t) {
		if slices.Contains(w.removed, session.ID) {
			w.t.Errorf("a removed session is back: %+v", session)
		}
		if session.ID != w.ready.Session {
			in := w.connectTo(session.ID)
			in.sh("true")
			check(w.t, errors.Join(in.Close(), w.api.RemoveSession(testCtx(w.t), session.ID)))
		}
	}
	eventually(w.t, "only the first session's container to be left", func() bool {
		return slices.Equal(w.containersOf("sandbox", "helper"), []string{w.ready.Container})
	})
}

// makeToken also lists the latest receipts, which must then last too.
func (w *workload) makeToken(ctx context.Context) error {
	token, err := w.api.NewAPIToken(ctx, protocol.NewAPIToken{Name: "brief"})
	if err != nil {
		return err
	}
	w.tokens = append(w.tokens, token.ID)
	if err := w.api.RevokeAPIToken(ctx, token.ID); err != nil {
		return err
	}
	latest, err := w.api.Receipts(ctx, client.ReceiptQuery{Limit: 10})
	for _, receipt := range latest {
		w.receipts[receipt.Seq] = receipt
	}
	return err
}

func (w *workload) checkReceipts() {
	w.mustCLI("receipts", "verify")
	stored, subjects := map[int64]protocol.Receipt{}, map[string]bool{}
	for query := (client.ReceiptQuery{Limit: 1000}); ; {
		page := must(w.api.Receipts(testCtx(w.t), query))(w.t)
		if len(page) == 0 {
			break
		}
		for _, r := range page {
			stored[r.Seq], query.Before = r, r.Seq
			subjects[r.Action+" "+r.Verdict+" "+r.Detail["credential"]+r.Detail["container"]] = true
		}
	}
	for seq, shown := range w.receipts {
		if !reflect.DeepEqual(stored[seq], shown) {
			w.t.Errorf("receipt %d was %+v, and is %+v", seq, shown, stored[seq])
		}
	}
	for action, ids := range map[string][]string{"token.create": w.tokens, "container.start": w.started} {
		for _, id := range ids {
			if !subjects[action+" allow "+id] {
				w.t.Errorf("%s of %s was acknowledged, and has no receipt", action, id)
			}
		}
	}
	w.receipts = stored
}
