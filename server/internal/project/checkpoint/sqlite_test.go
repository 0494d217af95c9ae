//go:build linux

package checkpoint

import (
	"testing"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestADatabaseAndItsJournalGoBackTogetherOrNotAtAll(t *testing.T) {
	f := newFixture(t, func(o *Options) { o.Settings.MaxFile = config.MiB })
	files := func() string { return f.sh("cd data; for f in *; do echo $f $(head -c 9 $f); done") }
	f.write("data/app.db", "start")
	turn := f.turn(func() { f.write("data/app.db", "end") })

	f.write("data/app.db-wal", "later", "data/app.db-shm", "index")
	wantEqual(t, testenv.Must(f.Revert(t.Context(), f.by, turn.ID, protocol.Revert{KeepClashes: true}))(t).Clashes, "data/app.db")
	wantEqual(t, []string{files()}, "app.db end\napp.db-shm index\napp.db-wal later")

	for _, req := range []protocol.Restore{
		{Paths: []string{"data/app.db"}}, {Paths: []string{"data/app.db-wal"}}, {ChangedBy: turn.End},
	} {
		f.write("data/app.db", "end", "data/app.db-wal", "later")
		testenv.Must(f.Restore(t.Context(), f.by, turn.ID, req))(t)
		wantEqual(t, []string{files()}, "app.db start")
	}

	// A program that has only read it is no clash.
	f.write("data/app.db", "end", "data/app.db-wal", "", "data/app.db-shm", "index")
	f.revert(turn.ID)
	wantEqual(t, []string{files()}, "app.db start")

	f.sh("truncate -s 2M data/app.db; echo older >data/app.db-wal")
	f.waitForStamps()
	large := f.take()
	f.write("data/app.db-wal", "newer")
	if restored := f.restore(large.ID); !restored.Incomplete || len(restored.Skipped) != 1 || f.read("data/app.db-wal") != "newer" {
		t.Errorf("got %+v, and the journal %q", restored, f.read("data/app.db-wal"))
	}
}
