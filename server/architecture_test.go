// Package server holds the tests of the tree as a whole.
package server

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const here = "github.com/carrel-dev/carrel/server/"

// dependencies lists all but the standard library that a package needs, with
// Carrel's own packages named from this folder.
func dependencies(t *testing.T, pkg string) []string {
	t.Helper()
	return goList(t, "-deps", "-f", "{{if and .DepOnly (not .Standard)}}{{.ImportPath}}{{end}}", "./"+pkg)
}

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	list := exec.Command("go", append([]string{"list"}, args...)...)
	list.Env, list.Stderr = append(os.Environ(), "GOOS=linux"), os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(strings.ReplaceAll(string(out), here, "./"))
}

func under(path string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return path == prefix || strings.HasPrefix(path, prefix+"/") })
}

func TestImportsPointOneWay(t *testing.T) {
	const docker = "github.com/docker"
	for pkg, rule := range map[string]struct{ only, never []string }{
		"protocol": {only: []string{"nothing"}},
		"cmd/carrel-guest": {only: []string{
			"./protocol", "./internal/link", "./internal/guest", "./internal/base/gitindex", "./internal/base/ids", "./internal/base/rawconn", "./internal/base/unixsock",
			"golang.org/x/sys", "golang.org/x/net/bpf", "golang.org/x/net/dns/dnsmessage",
		}},
		"client":                      {only: []string{"./protocol", "./internal/base/unixsock", "github.com/gorilla/websocket"}},
		"internal/api":                {never: []string{"./internal/sandbox/docker/proxy", "./internal/sandbox/docker/engine", "./internal/guest"}},
		"internal/session":            {never: []string{"./internal/sandbox/docker/proxy", "./internal/sandbox/docker/engine", "./internal/guest", "./internal/api"}},
		"internal/agent/mcp":          {never: []string{"./internal/network/egress", "./internal/guest", "./internal/api"}},
		"internal/agent/debug":        {never: []string{"./internal/network/egress", "./internal/guest", "./internal/api"}},
		"internal/project/checkpoint": {never: []string{docker, "./internal/guest"}},
		"internal/identity/auth":      {never: []string{docker}},
		"internal/approval":           {never: []string{docker}},
		"cmd/carrel":                  {never: []string{"./internal/guest", "./internal/testenv"}},
	} {
		for _, dep := range dependencies(t, pkg) {
			if under(dep, rule.never) || rule.only != nil && !under(dep, rule.only) {
				t.Errorf("%s depends on %s", pkg, dep)
			}
		}
	}
	// It needs previews and settings, which need these. It may not use them itself.
	for _, dep := range goList(t, "-f", `{{join .Imports " "}}`, "./internal/agent/mcp") {
		if under(dep, []string{"./internal/identity/auth", "./internal/network/secret"}) {
			t.Errorf("internal/agent/mcp imports %s", dep)
		}
	}
	for _, dep := range dependencies(t, "internal/sandbox/docker/proxy") {
		shared := []string{"./internal/sandbox/docker/spec", "./internal/base/atomicfile", "./internal/base/unixsock"}
		if strings.HasPrefix(dep, "./") && !slices.Contains(shared, dep) {
			t.Errorf("the socket proxy shares %s with the server", dep)
		}
	}
}
