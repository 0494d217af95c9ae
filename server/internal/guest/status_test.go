//go:build linux

package guest

import (
	"strings"
	"testing"
)

func FuzzParseCounter(f *testing.F) {
	f.Add("oom_kill_disable 1\nunder_oom 0\n")
	f.Add("oom_kill -1\noom_kill 99999999999999999999\n")
	f.Fuzz(func(t *testing.T, text string) {
		if n := parseCounter(text, "oom_kill"); n < 0 || (n > 0 && !strings.Contains(text, "oom_kill ")) {
			t.Errorf("read %d", n)
		}
		if n := parseCounter("oom_kill 7\n"+text, "oom_kill"); n != 7 {
			t.Errorf("read %d, not 7", n)
		}
	})
}
