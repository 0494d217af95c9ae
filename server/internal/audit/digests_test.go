package audit

import (
	"errors"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/server/internal/store"
	"github.com/carrel-dev/carrel/server/protocol"
)

// The chain is sound in each case, as it would be had a worker lied.
func TestVerifyChecksTheDigestsOfTools(t *testing.T) {
	for _, wrong := range []string{"", "input", "jail", "ran input_sha256", "ran jail_sha256", "ran binary_sha256"} {
		dir := t.TempDir()
		db, err := store.Open(t.Context(), filepath.Join(dir, "db"))
		if err != nil {
			t.Fatal(err)
		}
		defer db.Close()
		log, err := Open(t.Context(), db, dir, slog.New(slog.DiscardHandler), time.Now)
		if err != nil {
			t.Fatal(err)
		}
		before := map[string]string{
			"call": "c", "input": "{}", "input_sha256": Digest("{}"), "jail": "[]", "jail_sha256": Digest("[]"), "binary_sha256": "b",
		}
		after := map[string]string{"call": "c", "input_sha256": Digest("{}"), "jail_sha256": Digest("[]"), "binary_sha256": "b"}
		for prefix, detail := range map[string]map[string]string{"": before, "ran ": after} {
			for key := range detail {
				if prefix+key == wrong {
					detail[key] += " "
				}
			}
		}
		log.TryRecord(protocol.Receipt{Action: ToolCall, Verdict: Allow, Detail: before})
		log.TryRecord(protocol.Receipt{Action: ToolResult, Verdict: Event, Detail: after})
		if valid, err := Verify(t.Context(), db, dir); errors.Is(err, ErrBroken) != (wrong != "") || (valid == 2) != (wrong == "") {
			t.Errorf("%q: got %d, %v", wrong, valid, err)
		}
	}
}
