package packages

import (
	"context"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// toolTimeout bounds each run of one of the host's tools.
const toolTimeout = 15 * time.Second

// Host runs the operator's tools on the host, so that no file that a sandbox can write influences them.
type Host struct {
	Env []string
	// Projects returns the folders of all projects.
	Projects func() []string
}

// inProject reports whether a path, or the target of its symbolic links, is inside a project.
func (h Host) inProject(path string) bool {
	resolved, _ := filepath.EvalSymlinks(path)
	return slices.ContainsFunc(h.Projects(), func(dir string) bool {
		return strings.HasPrefix(filepath.Clean(path)+"/", dir+"/") || strings.HasPrefix(resolved+"/", dir+"/")
	})
}

// Command prepares a program to run in "/". A project's virtual environment or node_modules/.bin may be active, so
// every variable and PATH entry that points into a project is dropped.
func (h Host) Command(ctx context.Context, argv ...string) *exec.Cmd {
	var env, search []string
	for _, entry := range h.Env {
		name, value, _ := strings.Cut(entry, "=")
		paths := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(`: ="'`, r) })
		if name == "PATH" {
			search = slices.DeleteFunc(filepath.SplitList(value), func(dir string) bool { return !filepath.IsAbs(dir) || h.inProject(dir) })
		} else if !slices.ContainsFunc(append(paths, value), func(path string) bool { return filepath.IsAbs(path) && h.inProject(path) }) {
			env = append(env, entry)
		}
	}
	candidates := []string{argv[0]}
	if !filepath.IsAbs(argv[0]) {
		candidates = nil
		for _, dir := range search {
			candidates = append(candidates, filepath.Join(dir, argv[0]))
		}
	}
	for _, path := range candidates {
		if _, err := exec.LookPath(path); err == nil && !h.inProject(path) {
			cmd := exec.CommandContext(ctx, path, argv[1:]...)
			cmd.Dir, cmd.WaitDelay = "/", time.Second
			cmd.Env = append(env, "PATH="+strings.Join(search, ":"), "GOTOOLCHAIN=local", "NPM_CONFIG_UPDATE_NOTIFIER=false")
			return cmd
		}
	}
	return &exec.Cmd{Path: argv[0], Err: fmt.Errorf("%q is not a program on PATH, outside the projects", argv[0])}
}

// Run implements the Run type on the host.
func (h Host) Run(ctx context.Context, argv ...string) string {
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	out, err := h.Command(ctx, argv...).Output()
	if err != nil {
		return ""
	}
	return string(out)
}

// Roots returns, as PEM, the certificates that were added to the host and those in the given files. Each appears
// once, and any private key in the same file is left out.
func (h Host) Roots(files ...string) []byte {
	for _, entry := range h.Env {
		name, value, _ := strings.Cut(entry, "=")
		if name == "SSL_CERT_FILE" || name == "NODE_EXTRA_CA_CERTS" || name == "REQUESTS_CA_BUNDLE" {
			files = append(files, value)
		}
	}
	for _, pattern := range []string{
		"/usr/local/share/ca-certificates/*.crt", "/usr/local/share/ca-certificates/*/*.crt", "/etc/pki/ca-trust/source/anchors/*",
	} {
		matches, _ := filepath.Glob(pattern) // The patterns are well formed.
		files = append(files, matches...)
	}
	return Certificates(slices.DeleteFunc(files, h.inProject)...)
}

// Certificates returns, as PEM, each distinct certificate in the files. It skips files that it cannot read.
func Certificates(files ...string) []byte {
	var bundle []byte
	seen := map[string]bool{}
	for _, file := range files {
		if !filepath.IsAbs(file) {
			continue
		}
		content, _ := os.ReadFile(file)
		content = []byte(strings.TrimPrefix(string(content), "\ufeff"))
		for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				seen[string(block.Bytes)] = true
				bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
			}
		}
	}
	return bundle
}
