//go:build full && linux

// Package release tests what users install. It clones the last commit, builds
// and installs from the clone, and deletes it before any test runs.
package release

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	version = "v1.2.3-rc1"
	stem    = "carrel_1.2.3-rc1"
	// waitLimit bounds every command but the build. Only a failing test uses it up.
	waitLimit = 3 * time.Minute
)

var (
	dist   string // what "make dist" wrote
	prefix string // what "make install" wrote
)

func TestMain(m *testing.M) {
	if os.Getenv("DOCKER_HOST") == "" {
		log.Fatal(`DOCKER_HOST is not set: run these tests with "make test-release"`)
	}
	dir, err := os.MkdirTemp("", "release")
	if err != nil {
		log.Fatal(err)
	}
	dist, prefix = filepath.Join(dir, "dist"), filepath.Join(dir, "prefix")
	status := 1
	if err := buildInClone(filepath.Join(dir, "clone")); err != nil {
		log.Print(err)
	} else {
		status = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

func buildInClone(clone string) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Minute)
	defer cancel()
	defer func() { err = errors.Join(err, os.RemoveAll(clone)) }()
	for _, argv := range [][]string{
		{"git", "clone", "--quiet", "../..", clone},
		{"make", "-C", clone, "install", "VERSION=" + version, "PREFIX=" + prefix, "DESTDIR="},
		{"cp", filepath.Join(clone, "server/internal/assets/dist/carrel-guest"), clone + ".guest"},
		{"make", "-C", clone, "dist", "VERSION=" + version, "DIST=" + dist},
		{"cmp", filepath.Join(clone, "server/internal/assets/dist/carrel-guest"), clone + ".guest"},
	} {
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.WaitDelay = time.Second
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, output)
		}
	}
	return nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must is used as must(f())(t).
func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return v
	}
}

func command(t *testing.T, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	return cmd
}

// output ends the test unless the command succeeds.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	text, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, text)
	}
	return strings.TrimSpace(string(text))
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	return must(os.ReadFile(filepath.Join(path...)))(t)
}

// unpackArchive returns the archive's one folder.
func unpackArchive(t *testing.T, system, arch string) string {
	dir, name := t.TempDir(), stem+"_"+system+"_"+arch
	output(t, command(t, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"), "-C", dir))
	return filepath.Join(dir, name)
}

func deb(arch string) string { return filepath.Join(dist, stem+"_"+arch+".deb") }

// unpackDeb returns a root that holds the package's files.
func unpackDeb(t *testing.T, arch string) string {
	root := t.TempDir()
	output(t, command(t, "dpkg-deb", "--extract", deb(arch), root))
	return root
}
