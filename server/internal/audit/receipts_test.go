package audit

import (
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	t   *testing.T
	dir string
	db  *store.Store
	*Log
}

// newFixture returns a log of five receipts.
func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, dir: t.TempDir()}
	var err error
	f.db, err = store.Open(t.Context(), filepath.Join(f.dir, "carrel.db"))
	check(t, err)
	t.Cleanup(func() { _ = f.db.Close() })
	check(t, f.reopen())
	for i := range 5 {
		check(t, f.Record(protocol.Receipt{User: fmt.Sprint("user", i%2), Action: "login", Verdict: Allow}))
	}
	return f
}

func (f *fixture) reopen() (err error) {
	f.Log, err = Open(f.t.Context(), f.db, f.dir, slog.New(slog.DiscardHandler), time.Now)
	return err
}

func (f *fixture) tamper(script string) {
	raw, err := sql.Open("sqlite", filepath.Join(f.dir, "carrel.db"))
	check(f.t, err)
	_, err = raw.Exec(script)
	check(f.t, errors.Join(err, raw.Close()))
}

func (f *fixture) verify() (int64, error) { return Verify(f.t.Context(), f.db, f.dir) }

func (f *fixture) list(user string) []protocol.Receipt {
	receipts, err := f.List(f.t.Context(), user, math.MaxInt64, 10_000)
	check(f.t, err)
	return receipts
}

func TestTamperingShowsEvenAfterARestart(t *testing.T) {
	for script, want := range map[string]string{
		`UPDATE receipts SET entry = replace(entry, 'allow', 'deny') WHERE seq = 3`: "receipt 3 was altered",
		`DELETE FROM receipts WHERE seq = 3`:                                        "receipt 4 stands where 3 should",
		`DELETE FROM receipts WHERE seq = 1`:                                        "receipt 2 stands where 1 should",
		`DELETE FROM receipts WHERE seq > 3`:                                        "ends at receipt 3, but 5 were written",
		`DELETE FROM receipts`:                                                      "ends at receipt 0",
		`INSERT INTO receipts (seq, entry, mac) VALUES (6, '{}', x'00')`:            "receipt 6 was altered",
		`INSERT INTO receipts (seq, entry, mac) VALUES (0, '{}', x'00')`:            "receipt 0 stands where 1 should",
		`UPDATE receipts SET seq = 9 WHERE seq = 2; UPDATE receipts SET seq = 2 WHERE seq = 3;
		 UPDATE receipts SET seq = 3 WHERE seq = 9`: "receipt 2 was altered",
	} {
		f := newFixture(t)
		f.tamper(script)
		if _, err := f.verify(); !errors.Is(err, ErrBroken) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", script, err, want)
		}
		check(t, f.reopen())
		for range 6 {
			check(t, f.Record(protocol.Receipt{Action: "login"}))
		}
		if _, err := f.verify(); !errors.Is(err, ErrBroken) {
			t.Errorf("%s: later receipts hid it: %v", script, err)
		}
	}
}

func TestACrashBeforeTheHeadIsWrittenBreaksNothing(t *testing.T) {
	f := newFixture(t)
	stale := f.head
	check(t, f.Record(protocol.Receipt{Action: "login"}))
	check(t, stale.write(f.dir))
	check(t, f.reopen())
	check(t, f.Record(protocol.Receipt{Action: "login"}))
	if n, err := f.verify(); n != 7 || err != nil {
		t.Errorf("got %d, %v", n, err)
	}
}

func TestVerifyPassesWhileOthersWrite(t *testing.T) {
	f := newFixture(t)
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range 10 {
				f.TryRecord(protocol.Receipt{Action: "login"})
				if _, err := f.verify(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	if n, _ := f.verify(); n != 45 {
		t.Errorf("got %d receipts", n)
	}
}

func TestTheLogDoesNotOpenWithoutItsKey(t *testing.T) {
	f := newFixture(t)
	path := filepath.Join(f.dir, ChainFile)
	for content, want := range map[string]string{`{"version":3,"key":7}`: "newer Carrel", `{"version":1}`: "damaged", ``: "damaged"} {
		check(t, os.WriteFile(path, []byte(content), 0o600))
		err := f.reopen()
		if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), want) || string(after) != content {
			t.Errorf("%q: got %v, and the file holds %q", content, err, after)
		}
	}
	check(t, os.Remove(path))
	if err := f.reopen(); err == nil || !strings.Contains(err.Error(), "missing") {
		t.Errorf("got %v", err)
	}
}

// The expected value was computed with Python's hmac module. Stored logs depend on it.
func TestTheChainOfFormat1(t *testing.T) {
	end := chain{Key: []byte("key")}.extend("first").extend("second")
	if got := hex.EncodeToString(end.MAC); got != "73812cec0555f2bd5b4da726029cfbfafed110b941f5d445cc25b7ac9a88fc6c" {
		t.Errorf("got %s", got)
	}
}

func TestListIsPerUserAndNewestFirst(t *testing.T) {
	got := newFixture(t).list("user1")
	if len(got) != 2 || got[0].Seq != 4 || got[1].Seq != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestRepeatsFoldIntoCounts(t *testing.T) {
	f := newFixture(t)
	for range 1000 {
		f.Coalesce(protocol.Receipt{Action: "connect", Verdict: Deny, Reason: "an invalid token"})
	}
	if got := f.list(""); len(got) != 6 || got[0].Count != 1 {
		t.Fatalf("before the flush: %+v", got)
	}
	f.Flush()
	f.Flush()
	if got := f.list(""); len(got) != 7 || got[0].Count != 999 || got[0].Reason != "an invalid token" {
		t.Errorf("after it: %+v", got)
	}
}

func TestKindsBeyondTheLimitAreStillCounted(t *testing.T) {
	f := newFixture(t)
	for i := range maxKinds + 50 {
		f.count(protocol.Receipt{User: fmt.Sprint(i)})
	}
	f.Flush()
	if got := f.list("")[0]; got.Action != "overflow" || got.Count != 50 {
		t.Errorf("got %+v", got)
	}
}
