package dev

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// standInGo lists one target. Its nth fuzzing run fails with the file named n
// as its report, or passes if there is none.
const standInGo = `#!/bin/sh
cd "$(dirname "$0")"
case "$1 $2" in
list*) echo example ;;
"test -list") echo FuzzOne ;;
*)
	printf x >>runs
	report=$(($(wc -c <runs)))
	[ -f $report ] || exit 0
	cat $report
	exit 1
	;;
esac
`

func TestFuzzRepeatsOnlyARunThatRanOutOfTime(t *testing.T) {
	const (
		head     = "--- FAIL: FuzzOne (5.01s)\n"
		deadline = "    context deadline exceeded\n"
		input    = "    Failing input written to testdata/fuzz/FuzzOne/01\n"
		late     = head + deadline + "FAIL\nexit status 1\n"
		found    = head + deadline + input + "FAIL\nexit status 1\n"
	)
	for name, c := range map[string]struct {
		reports []string
		runs    int
		passes  bool
	}{
		"a pass":                   {nil, 1, true},
		"out of time once":         {[]string{late}, 2, true},
		"out of time twice":        {[]string{late, late}, 2, false},
		"a finding":                {[]string{found}, 1, false},
		"a finding in the repeat":  {[]string{late, found}, 2, false},
		"a failure with no report": {[]string{""}, 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			files := map[string]string{"go": standInGo}
			for i, report := range c.reports {
				files[strconv.Itoa(i+1)] = report
			}
			for file, text := range files {
				if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o700); err != nil {
					t.Fatal(err)
				}
			}
			cmd := exec.CommandContext(t.Context(), "./fuzz.sh", "1s", "example")
			cmd.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
			out, err := cmd.CombinedOutput()
			if (err == nil) != c.passes {
				t.Errorf("error %v, want passing to be %v:\n%s", err, c.passes, out)
			}
			runs, err := os.ReadFile(filepath.Join(dir, "runs"))
			if err != nil || string(runs) != strings.Repeat("x", c.runs) {
				t.Errorf("%d runs (%v), want %d:\n%s", len(runs), err, c.runs, out)
			}
		})
	}
}
