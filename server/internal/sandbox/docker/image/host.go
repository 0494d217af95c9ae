package image

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/network/packages"
)

// hostFiles returns what the build borrows from the host to get through a
// TLS-inspecting proxy or to reach a mirror. It holds no credential.
func hostFiles(ctx context.Context) map[string][]byte {
	host := packages.Host{Env: os.Environ(), Projects: func() []string { return nil }}
	roots := host.Roots(toolOutput(ctx, "npm", "config", "get", "cafile"))
	var npmrc []byte
	if registry, ok := publicAddress(toolOutput(ctx, "npm", "config", "get", "registry")); ok {
		npmrc = []byte("registry=" + registry + "\n")
	}
	return map[string][]byte{"host/roots.pem": roots, "host/npmrc": npmrc}
}

// toolOutput runs a program and returns its output, or "" if it fails. The program runs in /, so that it does not
// read a project's .npmrc, which a sandbox can write.
func toolOutput(ctx context.Context, tool string, args ...string) string {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Dir = "/"
	out, err := cmd.Output()
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(out))
}

// publicAddress returns an http or https URL without its password or query.
func publicAddress(address string) (string, bool) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return "", false
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String(), true
}
