//go:build linux && full

package checkpoint

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestLongNamesStopNoRestore(t *testing.T) {
	f := newFixture(t)
	f.write("a", "1")
	first := f.take()
	f.write("a", "2", "links/.keep", "")
	const target = 4000
	testenv.Check(t, os.Symlink(strings.Repeat("x", target), f.path("links/first")))
	for i := range tree.MaxListed/target + 1 {
		testenv.Check(t, os.Link(f.path("links/first"), f.path(fmt.Sprint("links/", i))))
	}
	restored := f.restore(first.ID)
	if f.read("a") != "1" || len(restored.Skipped) == 0 || restored.Skipped[0].Reason != protocol.SkipCrowded {
		t.Errorf("it holds %q, and %d were skipped", f.read("a"), len(restored.Skipped))
	}
}
