package config

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheExamplesOfHostsAndCredentialsLoad(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/tools.md")
	entries := 0
	for _, example := range regexp.MustCompile("(?s)```yaml\n(tools:.*?)```").FindAllSubmatch(page, -1) {
		tools := mustLoad(t, string(example[1]), nil).Tools
		entries += len(tools.Hosts) + len(tools.Credentials)
	}
	same(t, []any{entries, err}, []any{4, nil})
}

func TestSettingsOfToolsThatWouldMisleadAreRefused(t *testing.T) {
	const oauth = "tools.credentials: [{name: A, client_id: a, client_secret_file: /s, token_url: "
	for content, want := range map[string]string{
		"tools.jail: off":                                          "required, optional",
		"tools.hosts: [a.test]":                                    `needs "to" or "private"`,
		"tools.credentials: [A]":                                   "exactly one of",
		"tools.credentials: [{file: /a}]":                          "needs the name",
		"tools.credentials: [{name: A, file: /a, command: b}]":     "exactly one of",
		"tools.credentials: [{name: A, command: 'a | b'}]":         "no shell",
		"tools.credentials: [{name: A, file: /a, scopes: b}]":      "do nothing without token_url",
		"tools.credentials: [{name: A, token_url: 'https://a.b'}]": "needs client_id",
		oauth + "'http://a.test'}]":                                "https://",
		oauth + "'https://me:pw@a.test'}]":                         "no password",
	} {
		if _, err := loadText(content, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}
