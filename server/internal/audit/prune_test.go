package audit

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// aged returns a log of five receipts from before cutoff, and two from after.
func aged(t *testing.T) (f *fixture, cutoff time.Time) {
	f, cutoff = newFixture(t), time.Now().Add(time.Hour).Truncate(time.Second)
	f.now = func() time.Time { return cutoff }
	check(t, f.Record(protocol.Receipt{User: "user0", Session: "s", Action: "container.start", Verdict: Allow}))
	check(t, f.Record(protocol.Receipt{Action: "containers", Verdict: Deny, Detail: map[string]string{"host": "Example.test"}}))
	return f, cutoff
}

func (f *fixture) stored() int {
	all, err := f.db.ReceiptsAfter(f.t.Context(), -100, 100)
	check(f.t, err)
	return len(all)
}

func (f *fixture) wantSound(want int64) {
	f.t.Helper()
	if n, err := f.verify(); n != want || err != nil {
		f.t.Fatalf("got %d sound receipts and %v, want %d", n, err, want)
	}
}

// interrupted is a store that calls a function, once, before it reads or removes.
type interrupted struct {
	Store
	read, remove func() error
}

func once(f *func() error) (err error) {
	if call := *f; call != nil {
		*f, err = nil, call()
	}
	return err
}

func (s *interrupted) ReceiptsAfter(ctx context.Context, seq int64, limit int) ([]store.Receipt, error) {
	if err := once(&s.read); err != nil {
		return nil, err
	}
	return s.Store.ReceiptsAfter(ctx, seq, limit)
}

func (s *interrupted) RemoveReceipts(ctx context.Context, through int64, limit int) (int64, error) {
	if err := once(&s.remove); err != nil {
		return 0, err
	}
	return s.Store.RemoveReceipts(ctx, through, limit)
}

func TestTheChainVerifiesAfterPruning(t *testing.T) {
	f, cutoff := aged(t)
	check(t, f.Prune(t.Context(), cutoff))
	check(t, f.Prune(t.Context(), cutoff))
	f.wantSound(3)
	if last := f.list("")[0]; f.stored() != 3 || last.Action != "receipts.prune" || last.Detail["through"] != "5" {
		t.Errorf("%d are stored, and the last is %+v", f.stored(), last)
	}
	check(t, f.reopen())
	check(t, f.Record(protocol.Receipt{Action: "login"}))
	f.wantSound(4)
	check(t, f.Prune(t.Context(), cutoff.Add(time.Hour)))
	f.wantSound(1)
}

func TestTamperingShowsAfterPruning(t *testing.T) {
	for name, tamper := range map[string]func(*fixture, *chain){
		"the oldest removed":    func(f *fixture, _ *chain) { f.tamper(`DELETE FROM receipts WHERE seq = 6`) },
		"all removed":           func(f *fixture, _ *chain) { f.tamper(`DELETE FROM receipts`) },
		"no anchor":             func(_ *fixture, c *chain) { c.Anchor = nil },
		"another MAC":           func(_ *fixture, c *chain) { c.Anchor.MAC[0]++ },
		"the anchor moved on":   func(_ *fixture, c *chain) { c.Anchor.Seq++ },
		"the anchor moved back": func(_ *fixture, c *chain) { c.Anchor.Seq-- },
		"the anchor at the end": func(_ *fixture, c *chain) { c.Anchor.Seq = c.Seq },
	} {
		f, cutoff := aged(t)
		check(t, f.Prune(t.Context(), cutoff))
		tamper(f, &f.head)
		check(t, f.head.write(f.dir))
		if _, err := f.verify(); err == nil {
			t.Errorf("%s: it verifies", name)
		}
		if _, err := Export(t.Context(), f.db, f.dir, 0, io.Discard); err == nil {
			t.Errorf("%s: it exports", name)
		}
	}
}

func TestPruningDoesNotHideTampering(t *testing.T) {
	for _, script := range []string{
		`UPDATE receipts SET entry = replace(entry, 'allow', 'deny') WHERE seq = 3`,
		`DELETE FROM receipts WHERE seq = 1`,
		`INSERT INTO receipts (seq, entry, mac) VALUES (0, '{}', x'00')`,
	} {
		f, cutoff := aged(t)
		f.tamper(script)
		before := f.stored()
		if err := f.Prune(t.Context(), cutoff); !errors.Is(err, ErrBroken) || f.stored() != before {
			t.Errorf("%s: got %v, and %d of %d remain", script, err, f.stored(), before)
		}
	}
}

func TestAReceiptForgedBehindTheAnchorIsNotShown(t *testing.T) {
	f, cutoff := aged(t)
	check(t, f.Prune(t.Context(), cutoff))
	f.tamper(`INSERT INTO receipts (seq, entry, mac) VALUES (5, '{"action":"forged"}', x'00')`)
	if got := f.list(""); len(got) != 3 {
		t.Errorf("got %+v", got)
	}
}

func TestACrashBetweenTheAnchorAndTheDeletionBreaksNothing(t *testing.T) {
	f, cutoff := aged(t)
	f.Log.db = &interrupted{Store: f.db, remove: func() error { return io.ErrClosedPipe }}
	if err := f.Prune(t.Context(), cutoff); err == nil || f.stored() != 8 {
		t.Fatalf("got %v, with %d stored", err, f.stored())
	}
	f.wantSound(3)
	check(t, f.reopen())
	check(t, f.Prune(t.Context(), cutoff))
	if f.wantSound(3); f.stored() != 3 {
		t.Errorf("%d are stored", f.stored())
	}
}

func TestPruningBesideAReaderIsNotTakenForTampering(t *testing.T) {
	racing := func() (*fixture, Store) {
		f, cutoff := aged(t)
		return f, &interrupted{Store: f.db, read: func() error { return f.Prune(t.Context(), cutoff) }}
	}
	f, db := racing()
	if n, err := Verify(t.Context(), db, f.dir); n != 3 || err != nil {
		t.Errorf("verifying: got %d, %v", n, err)
	}
	for after, want := range map[int64]error{0: nil, 2: ErrPruned, 5: nil} {
		f, db = racing()
		var out strings.Builder
		_, err := Export(t.Context(), db, f.dir, after, &out)
		if !errors.Is(err, want) || want == nil && strings.Count(out.String(), "\n") != 3 {
			t.Errorf("exporting after %d: got %v and %s", after, err, &out)
		}
	}
}

// The MACs were computed with Python's hmac module. Stored logs depend on them.
func TestTheChainFileOfFormat2(t *testing.T) {
	const sample = `{"version":2,"key":"a2tra2tra2tra2tra2tra2tra2tra2tra2tra2tra2s=","seq":42,` +
		`"mac":"f4f8QVkJgIslvX/aQV5YkF7+x9Vw4ygAtMoVfNBSass=","anchor":{"seq":41,"mac":"YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWE="}}`
	f := newFixture(t)
	f.tamper(`DELETE FROM receipts; INSERT INTO receipts (seq, entry, mac)
		VALUES (42, '{"seq":42}', x'7f87fc415909808b25bd7fda415e58905efec7d570e32800b4ca157cd0526acb')`)
	path := filepath.Join(f.dir, ChainFile)
	check(t, os.WriteFile(path, []byte(sample), 0o600))
	f.wantSound(1)
	check(t, f.reopen())
	if written, _ := json.Marshal(f.head); string(written) != sample {
		t.Errorf("it would be written as %s", written)
	}
	check(t, os.WriteFile(path, []byte(strings.Replace(sample, `"version":2`, `"version":3`, 1)), 0o600))
	if _, err := f.verify(); err == nil || !strings.Contains(err.Error(), "newer Carrel") {
		t.Errorf("format 3: got %v", err)
	}
}

func TestAnExportCanBeResumedAndCheckedElsewhere(t *testing.T) {
	f, cutoff := aged(t)
	var out strings.Builder
	export := func(after int64) (int64, error) { return Export(t.Context(), f.db, f.dir, after, &out) }
	last, err := export(0)
	check(t, err)
	check(t, f.Prune(t.Context(), cutoff))
	for range 2 {
		last, err = export(last)
		check(t, err)
	}
	replayed := chain{Key: f.head.Key}
	for line := range strings.Lines(out.String()) {
		entry, mac, _ := strings.Cut(line, `,"mac":"`)
		if replayed = replayed.extend(entry + "}"); !json.Valid([]byte(line)) || mac != hex.EncodeToString(replayed.MAC)+"\"}\n" {
			t.Errorf("receipt %d: %s", replayed.Seq, line)
		}
	}
	if last != 8 || replayed.Seq != 8 {
		t.Errorf("it ended at %d, with %d lines", last, replayed.Seq)
	}
	if _, err := export(4); !errors.Is(err, ErrPruned) {
		t.Errorf("after a pruned one: %v", err)
	}
	if _, err := export(9); err == nil {
		t.Error("it went on after one that was never written")
	}
	out.Reset()
	f.tamper(`UPDATE receipts SET entry = replace(entry, 'deny', 'allow') WHERE seq = 7`)
	if last, err := export(0); last != 6 || !errors.Is(err, ErrBroken) || strings.Count(out.String(), "\n") != 1 {
		t.Errorf("an altered one: got %d, %v and %s", last, err, &out)
	}
}

func TestSearch(t *testing.T) {
	f, cutoff := aged(t)
	for q, want := range map[*Query][]int64{
		{Limit: 2}:                               {7, 6},
		{Limit: 9, User: "user1"}:                {4, 2},
		{Limit: 2, User: "user1", Unowned: true}: {7, 4},
		{Limit: 9, User: "user1", Session: "s"}:  nil,
		{Limit: 9, User: "user1", Text: "test"}:  nil,
		{Limit: 1, Action: "container"}:          {6},
		{Limit: 9, Verdict: Deny}:                {7},
		{Limit: 9, Session: "s"}:                 {6},
		{Limit: 9, Text: "eXAMPLE"}:              {7},
		{Limit: 9, Since: cutoff}:                {7, 6},
		{Limit: 9, After: 2, Before: 5}:          {4, 3},
	} {
		found, err := f.Search(t.Context(), *q)
		var got []int64
		for _, receipt := range found {
			got = append(got, receipt.Seq)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%+v: got %v and %v, want %v", q, got, err, want)
		}
	}
}
