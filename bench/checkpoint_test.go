package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/carrel-dev/carrel/bench/report"
	"github.com/carrel-dev/carrel/bench/testserver"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Each round edits one of 50,000 committed files, and then times git status inside the
// sandbox, and a checkpoint from outside it, through the API and to the disk.
func BenchmarkCheckpoint(b *testing.B) {
	for _, perFolder := range []int{10, 100, 50_000} {
		b.Run(fmt.Sprint(perFolder, "-files-a-folder"), func(b *testing.B) {
			c := testserver.Up(b, "CARREL_CHECKPOINTS_INTERVAL=off")
			c.Sh(fmt.Sprintf(`python3 -c '
import os
for i in range(50000):
    folder = "src/%%d/%%d" %% divmod(i // %d, 50)
    os.makedirs(folder, exist_ok=True)
    open("%%s/file%%d.js" %% (folder, i), "w").write("export const value = %%d;\n" %% i * 20)'
				git init -q; git -c core.bigFileThreshold=1 add -A
				git -c gc.auto=0 -c user.name=a -c user.email=a@example.com commit -qm 1; git gc -q; sleep 3; git status`, perFolder))
			take := func() (protocol.Checkpoint, time.Duration) {
				began := time.Now()
				taken, err := c.Checkpoints(c.SessionID).New(b.Context(), protocol.NewCheckpoint{})
				testserver.Check(b, err)
				return taken, time.Since(began)
			}
			// A file that is under 2 seconds old is read again each time.
			c.Sh("sync; sleep 2")
			_, first := take()
			var ours, theirs []float64
			for b.Loop() {
				// This git status writes no index, which would be a second change.
				status, err := time.ParseDuration(c.Sh(`echo // >>src/0/0/file0.js
					TIMEFORMAT=%Rs; { time git --no-optional-locks status >/dev/null; } 2>&1`))
				testserver.Check(b, err)
				taken, took := take()
				if taken.Changed != 1 || taken.Files < 50_000 {
					b.Fatalf("got %+v", taken)
				}
				ours, theirs = append(ours, took.Seconds()*1000), append(theirs, status.Seconds()*1000)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(first.Seconds(), "s/first")
			b.ReportMetric(report.Median(ours), "ms/checkpoint")
			b.ReportMetric(report.Median(theirs), "ms/git-status")
			b.ReportMetric(report.Median(ours)/report.Median(theirs), "ratio")
		})
	}
}
