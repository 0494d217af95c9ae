package config

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheExamplesOfTheDebuggerLoad(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/debugger.md")
	var names []string
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1) {
		d := mustLoad(t, string(example[1]), nil).Debug
		names = append(names, d.Ask...)
		for _, a := range d.Adapters {
			names = append(names, a.Name)
		}
	}
	same(t, []any{names, err}, []any{[]string{"evaluate", "attach", "c", "dotnet"}, nil})
}

func TestAnUntidyAdapterReadsLikeACleanOne(t *testing.T) {
	got := mustLoad(t, "debug: {ask: ' Evaluate', "+
		"adapters: [{name: DotNet, command: netcoredbg --interpreter=vscode, extensions: ['*.CS', fs]}]}", nil).Debug
	want := Adapter{Name: "dotnet", Command: []string{"netcoredbg", "--interpreter=vscode"}, Extensions: Names{".cs", ".fs"}}
	same(t, []any{got.Ask, got.Adapters}, []any{Names{"evaluate"}, []Adapter{want}})
}

func TestSettingsOfTheDebuggerThatWouldMisleadAreRefused(t *testing.T) {
	for content, want := range map[string]string{
		"debug.deny: [eval]":                                             "launch, attach, evaluate, breakpoint",
		"debug: {ask: [attach], deny: [attach]}":                         "in debug.ask too",
		"debug.adapters: [{command: a}]":                                 "needs a short name",
		"debug.adapters: [{name: a}]":                                    "needs the adapter's command",
		"debug.adapters: [{name: a, command: 'a | b'}]":                  "no shell",
		"debug.adapters: [{name: a, command: a}, {name: A, command: a}]": "an earlier entry",
		"debug.adapters: [{name: a, command: a, extensions: a/b}]":       "not a file extension",
		"debug.adapters: [{name: a, command: a, launch: '[1]'}]":         "a JSON object",
	} {
		if _, err := loadText(content, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}
