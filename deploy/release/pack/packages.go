package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Files by their name in an archive. Those without a source are made in the
// work folder, where nfpm.yaml finds them too.
var (
	commonFiles = map[string]string{
		"LICENSE":                 "LICENSE",
		"INSTALL.md":              "docs/reference/install.md",
		"THIRD-PARTY-NOTICES":     "",
		"completions/carrel.bash": "",
		"completions/carrel.fish": "",
		"completions/carrel.zsh":  "",
	}
	linuxFiles = map[string]string{
		"apparmor/carrel-sandbox":             "deploy/apparmor/carrel-sandbox",
		"systemd/carrel.service":              "deploy/systemd/carrel.service",
		"systemd/carrel-socket-proxy.service": "deploy/systemd/carrel-socket-proxy.service",
		"systemd/carrel.sysusers":             "deploy/systemd/carrel.sysusers",
	}
)

const maintainer = "The Carrel Authors <carrel-dev@users.noreply.github.com>"

// writeShared makes the files that are the same on every platform.
func (r *release) writeShared(deps []dependency) error {
	var changelog bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&changelog, gzip.BestCompression) // the level is valid
	fmt.Fprintf(zipper, "carrel (%s) unstable; urgency=medium\n\n  * Built from %s. The changes are in the git history.\n\n -- %s  %s\n",
		debVersion(r.version, r.time), r.version, maintainer, r.time.Format(time.RFC1123Z))
	err := zipper.Close()

	files := map[string][]byte{"THIRD-PARTY-NOTICES": notices(deps), "changelog.gz": changelog.Bytes()}
	for _, shell := range []string{"bash", "fish", "zsh"} {
		script, runErr := run(nil, "bin/carrel", "completion", shell)
		files["carrel."+shell], err = []byte(script), errors.Join(err, runErr)
	}
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(r.work, name), content, 0o644))
	}
	return err
}

func (r *release) writeArchive(out, system, arch string) error {
	files := maps.Clone(commonFiles)
	if system == "linux" {
		maps.Copy(files, linuxFiles)
	}
	files["carrel"] = r.binary(system, arch)

	top := r.name(system, arch)
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	writer := tar.NewWriter(zipper)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		source := files[name]
		if source == "" {
			source = filepath.Join(r.work, path.Base(name))
		}
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		header := &tar.Header{Name: top + "/" + name, Mode: 0o644, Size: int64(len(content)), ModTime: r.time}
		if name == "carrel" {
			header.Mode = 0o755
		}
		if err := writer.WriteHeader(header); err != nil {
			return err
		}
		if _, err := writer.Write(content); err != nil {
			return err
		}
	}
	if err := errors.Join(writer.Close(), zipper.Close()); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(out, top+".tar.gz"), archive.Bytes(), 0o644)
}

func (r *release) writeDeb(out, arch string) error {
	env := []string{
		"ARCH=" + arch, "DEB_VERSION=" + debVersion(r.version, r.time), "MAINTAINER=" + maintainer,
		"WORK=" + r.work, fmt.Sprint("SOURCE_DATE_EPOCH=", r.time.Unix()),
	}
	_, err := run(env, r.nfpm, "package", "--config=deploy/release/deb/nfpm.yaml", "--target="+filepath.Join(out, r.name(arch)+".deb"))
	return err
}

// gitDescribed matches what "git describe" makes of a tag: the release, any
// pre-release, and any commits or changes since.
var gitDescribed = regexp.MustCompile(`^v?(\d+\.\d+\.\d+)(-.+?)??((?:-\d+-g[0-9a-f]+)?(?:-dirty)?)$`)

// debVersion spells a version so that dpkg puts builds in the order they came in.
func debVersion(version string, built time.Time) string {
	dotted := func(mark, text string) string {
		if text == "" {
			return ""
		}
		return mark + strings.ReplaceAll(strings.TrimPrefix(text, "-"), "-", ".")
	}
	if m := gitDescribed.FindStringSubmatch(version); m != nil {
		return m[1] + dotted("~", m[2]) + dotted("+", m[3])
	}
	return "0.0.0~git" + built.Format("20060102150405") + dotted(".", version)
}
