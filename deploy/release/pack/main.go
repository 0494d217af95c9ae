// Command pack builds a release: archives, Debian packages, an SBOM and their
// checksums. "make dist" runs it at the root of a checkout that is built.
//
// The same commit and toolchain give the same bytes.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	systems       = []string{"linux", "darwin"}
	architectures = []string{"amd64", "arm64"}

	fileNameSafe = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.+-]*$`)
)

const embeddedGuest = "server/internal/assets/dist/carrel-guest"

type release struct {
	version string
	time    time.Time // of every file in it
	nfpm    string
	work    string // a temporary folder
}

func main() {
	log.SetFlags(0)
	var r release
	flag.StringVar(&r.version, "version", "", "the release's version")
	flag.StringVar(&r.nfpm, "nfpm", "nfpm", "the nfpm program")
	out := flag.String("out", "dist", "the folder to fill, in place of an earlier release")
	flag.Parse()
	if err := r.build(*out); err != nil {
		log.Fatal("pack: ", err)
	}
}

func (r *release) build(out string) (err error) {
	if !fileNameSafe.MatchString(r.version) {
		return fmt.Errorf("the version %q cannot be part of a file name: write one like v1.2.3", r.version)
	}
	if r.time, err = sourceTime(); err != nil {
		return err
	}
	if r.work, err = os.MkdirTemp("", "carrel-release-"); err != nil {
		return err
	}
	defer os.RemoveAll(r.work)

	binaries, err := r.compile()
	if err != nil {
		return err
	}
	deps, err := r.inventory(binaries)
	if err != nil {
		return err
	}
	if err := r.writeShared(deps); err != nil {
		return err
	}
	if err := removeOldRelease(out); err != nil {
		return err
	}
	for _, arch := range architectures {
		for _, system := range systems {
			if err := r.writeArchive(out, system, arch); err != nil {
				return err
			}
		}
		if err := r.writeDeb(out, arch); err != nil {
			return err
		}
	}
	if err := writeJSON(filepath.Join(out, r.name()+".cdx.json"), r.sbom(deps)); err != nil {
		return err
	}
	return writeChecksums(out)
}

// name starts the name of each file of the release.
func (r *release) name(more ...string) string {
	return strings.Join(append([]string{"carrel", strings.TrimPrefix(r.version, "v")}, more...), "_")
}

func (r *release) binary(system, arch string) string {
	return filepath.Join(r.work, "carrel-"+system+"-"+arch)
}

// compile returns every binary, guests included. An overlay gives each carrel
// the guest of its architecture, so the checkout keeps its own.
func (r *release) compile() (binaries []string, err error) {
	for _, arch := range architectures {
		guest, overlay := filepath.Join(r.work, "guest-"+arch), filepath.Join(r.work, "overlay.json")
		if err := goBuild("linux", arch, guest, "-ldflags=-s -w", "./server/cmd/carrel-guest"); err != nil {
			return nil, err
		}
		if err := writeJSON(overlay, map[string]any{"Replace": map[string]string{embeddedGuest: guest}}); err != nil {
			return nil, err
		}
		binaries = append(binaries, guest)
		for _, system := range systems {
			log.Printf("Compiling carrel for %s/%s.", system, arch)
			binary := r.binary(system, arch)
			ldflags := "-ldflags=-s -w -X main.version=" + r.version
			if err := goBuild(system, arch, binary, "-overlay="+overlay, ldflags, "./server/cmd/carrel"); err != nil {
				return nil, err
			}
			binaries = append(binaries, binary)
		}
	}
	return binaries, nil
}

func goBuild(system, arch, out string, args ...string) error {
	env := []string{"CGO_ENABLED=0", "GOOS=" + system, "GOARCH=" + arch, "GOAMD64=v1", "GOARM64=v8.0"}
	_, err := run(env, "go", append([]string{"build", "-trimpath", "-buildvcs=false", "-o", out}, args...)...)
	return err
}

// sourceTime is SOURCE_DATE_EPOCH, or else the time of the commit.
func sourceTime() (_ time.Time, err error) {
	text := os.Getenv("SOURCE_DATE_EPOCH")
	if text == "" {
		if text, err = run(nil, "git", "log", "-1", "--format=%ct"); err != nil {
			return time.Time{}, fmt.Errorf("outside a git checkout, set SOURCE_DATE_EPOCH: %w", err)
		}
	}
	seconds, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return time.Time{}, fmt.Errorf("SOURCE_DATE_EPOCH: %w", err)
	}
	return time.Unix(seconds, 0).UTC(), nil
}

const checksumFile = "SHA256SUMS"

// releaseFiles lists the files of any release in dir, and no others.
func releaseFiles(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if releaseFileName.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

var releaseFileName = regexp.MustCompile(`^carrel_.*\.(tar\.gz|deb|cdx\.json)$`)

func removeOldRelease(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	names, err := releaseFiles(dir)
	if err != nil {
		return err
	}
	for _, name := range append(names, checksumFile) {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	return nil
}

// writeChecksums comes last, so a folder that has them holds a whole release.
func writeChecksums(dir string) error {
	names, err := releaseFiles(dir)
	if err != nil {
		return err
	}
	var sums []byte
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), name)
		log.Print(filepath.Join(dir, name))
	}
	return os.WriteFile(filepath.Join(dir, checksumFile), sums, 0o644)
}

func writeJSON(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

// run returns a program's output, and passes its standard error on.
func run(env []string, program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return string(output), nil
}
