package yamlfile

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	_ "github.com/carrel-dev/carrel/server/internal/testenv/seeded"
)

type sample struct {
	Version int               `yaml:"version"`
	Names   []string          `yaml:"names"`
	Wait    time.Duration     `yaml:"max_wait"`
	Env     map[string]string `yaml:"env"`
	Free    any               `yaml:"free"`
}

func decode(text string) error { return Decode("f", []byte(text), 1, new(sample)) }

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	var got sample
	text := "\ufeffversion: '1'\r\nNames: 010  \r\nMAX-WAIT:\u00a02s\r\nenv: {Key: no}\r\nfree: {a: [1, true, 2024-01-02, null]}\r\n"
	err := Decode("f", []byte(text), 1, &got)
	want := sample{
		Version: 1, Names: []string{"010"}, Wait: 2 * time.Second, Env: map[string]string{"Key": "no"},
		Free: map[string]any{"a": []any{1.0, true, "2024-01-02", nil}},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"names: a\nnmaes: b":         `f:2: unknown key "nmaes"`,
		"names: a\nNAMES: b":         "f:2: names is already set on line 1",
		"\nnames:":                   "f:2: names has no value",
		"other: 1\nversion: 2":       "f:2: this carrel reads version 1",
		"max_wait: ''":               "f:1: max_wait cannot be",
		"max_wait: 30":               "f:1: max_wait cannot be",
		"names: !a b":                "f:1: names starts with !",
		"env: {a: {{input.b}}}":      `f:1: "a" takes a plain value`,
		"free: 010":                  "could be a number or text",
		"free: &a [*a]":              "over the limit",
		"- a":                        "f:1: the file takes keys",
		"names: a\n---\nnames: b":    "a second YAML document",
		"env: {a: b}\nnames:\n\t- a": "f:3: YAML does not allow a tab",
	} {
		if err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestJSONReadsAsJSONDoes(t *testing.T) {
	word := rapid.StringMatching(`[a-zA-Z0-9_.:#-]{0,8}`)
	rapid.Check(t, func(t *rapid.T) {
		scalar := rapid.OneOf(word.AsAny(), rapid.Bool().AsAny(), rapid.Map(rapid.Int32(), func(n int32) any { return float64(n) / 4 }))
		want := map[string]any{"list": append([]any{}, rapid.SliceOf(scalar).Draw(t, "list")...)}
		want[word.Draw(t, "key")+"k"] = scalar.Draw(t, "value")
		text, _ := json.Marshal(map[string]any{"free": want})
		var got sample
		if err := Decode("f", text, 1, &got); err != nil || !reflect.DeepEqual(got.Free, want) {
			t.Fatalf("%s: got %#v, %v", text, got.Free, err)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add("names: [a, b]\nenv: &e {a: b}\nfree: [*e, 1.5]")
	f.Fuzz(func(t *testing.T, text string) {
		if err := decode(text); err != nil && !strings.HasPrefix(err.Error(), "f:") {
			t.Errorf("no place is named in %v", err)
		}
	})
}
