package securitytests

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// failOnRaces returns a setting for the environment of carrel's processes. If the binary was built with -race,
// any race that one of them reports then fails the test. The detector writes each report to a file at once, so
// killing a process loses none. Call it before starting the processes, so that its cleanup runs after theirs.
func failOnRaces(t *testing.T) (setting string) {
	dir := t.TempDir()
	t.Cleanup(func() {
		for _, report := range must(os.ReadDir(dir))(t) {
			t.Errorf("carrel reported a data race:\n%s", must(os.ReadFile(filepath.Join(dir, report.Name())))(t))
		}
	})
	return fmt.Sprintf("GORACE=atexit_sleep_ms=0 log_path=%q", filepath.Join(dir, "race"))
}

// builtWithRace reports whether the server has the race detector. The guest never has it.
func (c *carrel) builtWithRace() bool {
	return slices.Contains(must(buildinfo.ReadFile(c.binary))(c.t).Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
