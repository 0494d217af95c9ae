package config

import (
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "12": 12, "12B": 12, "512m": 512 * MiB, "512Mi": 512 * MiB, " 1.5 GB ": 1536 * MiB, "010k": 10 * KiB, "2TiB": 2 * TiB,
	} {
		got, err := ParseSize(text)
		same(t, []any{got, err}, []any{want, nil})
	}
	for _, text := range []string{"", "g", "-1g", "1,5g", "1e3", "1ib", "NaN", "0x10", "8388608t", "1g1"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q read as %s", text, got)
		}
	}
}

func TestASizeSurvivesPrinting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shift := rapid.IntRange(0, 45).Draw(t, "shift")
		size := Size(rapid.Int64Range(0, math.MaxInt64>>shift).Draw(t, "n") << shift)
		if got, err := ParseSize(size.String()); got != size || err != nil {
			t.Fatalf("%d printed as %s and read as %d, %v", size, size, got, err)
		}
	})
}

func TestEveryKeyReadsTheSameFromTheFileAndTheEnvironment(t *testing.T) {
	values := []string{"0", "1", "700", "-5", "0.5", "2g", "10m", "/srv/x", "json", "exec", ":80", "https://a.test", "unix:///s"}
	for _, k := range keys[1:] { // the first is the version
		for _, value := range values {
			if k.in(&Config{}).Kind() == reflect.Slice || strings.HasSuffix(k.name, "dir") || strings.HasSuffix(k.name, "_file") {
				value = "/" + strings.ReplaceAll(value, ":", "") // relative paths differ by design
			}
			fromFile, fileErr := loadText(fmt.Sprintf("%s: %q", k.name, value), nil)
			fromEnv, envErr := loadText("", env{k.variable(): value})
			if !reflect.DeepEqual(fromFile, fromEnv) {
				t.Fatalf("%s: the file gave %+v, %v; the environment gave %+v, %v", k.name, fromFile, fileErr, fromEnv, envErr)
			}
		}
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("1.5 GiB")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil {
			if again, err := ParseSize(size.String()); again != size || err != nil {
				t.Fatalf("%q read as %s, then as %s, %v", text, size, again, err)
			}
		}
	})
}

func FuzzLoad(f *testing.F) {
	for content := range badFiles {
		f.Add(content)
	}
	f.Add("sandbox:\n  uid: &id 7\n  gid: *id\nprojects:\n  folders:\n  - a\n")
	f.Fuzz(func(t *testing.T, content string) {
		c, err := loadText(content, nil)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "/conf/c.yaml:") || strings.Contains(err.Error(), "\x1b") {
				t.Fatalf("the error has no place, or is not plain text: %q", err)
			}
			return
		}
		if s := c.Sandbox; s.UID <= 0 || s.GID <= 0 || s.Memory < MinMemory || s.MaxMemory < s.Memory ||
			s.PIDs < MinPIDs || !(s.CPUs > 0) || !filepath.IsAbs(c.DataDir) {
			t.Fatalf("accepted %+v", c)
		}
	})
}
