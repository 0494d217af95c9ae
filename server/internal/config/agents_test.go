package config

import (
	"strings"
	"testing"
)

func TestMCPIsOffUnlessAskedForAndThenOnLoopback(t *testing.T) {
	for content, want := range map[string]string{
		"": "", "mcp.listen: 7681": "127.0.0.1:7681", "mcp.listen: ':7681'": "127.0.0.1:7681", "mcp.listen: 0.0.0.0:1": "0.0.0.0:1",
	} {
		same(t, mustLoad(t, content, nil).MCP.Listen, want)
	}
}

func TestAgentSettings(t *testing.T) {
	c := mustLoad(t, "mcp: {listen: 1, hosts: [Box.Example.com]}\n"+
		"alerts: {webhook: 'https://a.test', notify: [Done, approval]}\ncheckpoints.interval: off",
		env{"CARREL_CHECKPOINTS_EXCLUDE": "dist/, !.next/"})
	same(t, []Names{c.MCP.Hosts, c.Alerts.Notify, c.Checkpoints.Exclude},
		[]Names{{"box.example.com"}, {"done", "approval"}, {"dist/", "!.next/"}})
	for content, want := range map[string]string{
		"mcp.listen: 7680":                      "a port of its own",
		"mcp.listen: http://a":                  "neither a port",
		"mcp.hosts: [a.test]":                   "set mcp.listen",
		"mcp: {listen: 1, hosts: ['a.test:1']}": "no port",
		"checkpoints.quota: off":                "out of range",
		"checkpoints.retention: off":            "out of range",
		"checkpoints.exclude:\n  - !.next/":     "quotes",
		"checkpoints.exclude:\n  - *.log":       "quotes",
		"alerts.notify: [done]":                 "set alerts.webhook",
		"alerts.notify: [always]":               "waiting",
	} {
		if _, err := loadText(content, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}
