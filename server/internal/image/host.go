package image

import (
	"context"
	"encoding/pem"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// hostFiles returns what the build borrows from the host to get through a
// TLS-inspecting proxy or to reach a mirror. It holds no credential.
func hostFiles(ctx context.Context) map[string][]byte {
	files := []string{
		os.Getenv("SSL_CERT_FILE"),
		os.Getenv("NODE_EXTRA_CA_CERTS"),
		ask(ctx, "npm", "config", "get", "cafile"),
	}
	for _, pattern := range []string{
		"/usr/local/share/ca-certificates/*.crt",
		"/usr/local/share/ca-certificates/*/*.crt",
		"/etc/pki/ca-trust/source/anchors/*",
	} {
		matches, _ := filepath.Glob(pattern) // the patterns are well formed
		files = append(files, matches...)
	}
	var npmrc []byte
	if registry, ok := publicAddress(ask(ctx, "npm", "config", "get", "registry")); ok {
		npmrc = []byte("registry=" + registry + "\n")
	}
	return map[string][]byte{"host/roots.pem": certificates(files), "host/npmrc": npmrc}
}

// ask returns a tool's answer, or "" if it has none. The tool runs in /, so
// that a project's .npmrc, which a sandbox can write, has no say.
func ask(ctx context.Context, tool string, args ...string) string {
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

// certificates gathers each certificate in the readable files once, and leaves
// behind any private key beside it.
func certificates(files []string) []byte {
	var bundle []byte
	seen := map[string]bool{}
	for _, file := range files {
		if !filepath.IsAbs(file) {
			continue
		}
		content, err := os.ReadFile(file)
		if err != nil {
			continue
		}
		for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				seen[string(block.Bytes)] = true
				bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
			}
		}
	}
	return bundle
}

// publicAddress returns an http or https URL without its password or query.
func publicAddress(address string) (string, bool) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return "", false
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String(), true
}
