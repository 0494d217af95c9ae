//go:build full && linux

package release

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

var architectures = []string{"amd64", "arm64"}

func TestChecksumsCoverEveryFile(t *testing.T) {
	verify := command(t, "sha256sum", "--check", "--strict", "SHA256SUMS")
	verify.Dir, verify.Env = dist, []string{"LC_ALL=C"}
	verified := output(t, verify)
	files := must(os.ReadDir(dist))(t)
	if len(files) != 8 {
		t.Errorf("got %v, want four archives, two packages, an SBOM and the checksums", files)
	}
	for _, file := range files {
		if name := file.Name(); name != "SHA256SUMS" && !strings.Contains(verified, name+": OK") {
			t.Errorf("%s has no checksum", name)
		}
	}
}

func platform(info *buildinfo.BuildInfo) string {
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	return settings["GOOS"] + "/" + settings["GOARCH"]
}

// programs describes a binary, then each Go program for Linux that it embeds.
func programs(t *testing.T, binary []byte) []*buildinfo.BuildInfo {
	found := []*buildinfo.BuildInfo{must(buildinfo.Read(bytes.NewReader(binary)))(t)}
	for rest := binary; ; {
		at := bytes.Index(rest[1:], []byte(elf.ELFMAG))
		if at < 0 {
			return found
		}
		rest = rest[1+at:]
		if info, err := buildinfo.Read(bytes.NewReader(rest)); err == nil {
			found = append(found, info)
		}
	}
}

func TestEachDownloadFitsItsPlatform(t *testing.T) {
	var sbom struct {
		Components []struct{ Name, Version string }
	}
	check(t, json.Unmarshal(read(t, dist, stem+".cdx.json"), &sbom))

	examine := func(t *testing.T, system, arch string, binary []byte, docs string) {
		if !bytes.Contains(read(t, docs, "LICENSE"), []byte("Apache License")) {
			t.Error("the licence is not Apache's")
		}
		notices := string(read(t, docs, "THIRD-PARTY-NOTICES"))
		for _, c := range sbom.Components {
			if !strings.Contains(notices, "\n"+c.Name+" "+c.Version+" ") {
				t.Errorf("%s has no notice", c.Name)
			}
		}
		var got []string
		for _, program := range programs(t, binary) {
			got = append(got, filepath.Base(program.Path)+" "+platform(program))
			for _, module := range program.Deps {
				if !slices.Contains(sbom.Components, struct{ Name, Version string }{module.Path, module.Version}) {
					t.Errorf("the SBOM lacks %s %s", module.Path, module.Version)
				}
			}
		}
		if want := []string{"carrel " + system + "/" + arch, "carrel-guest linux/" + arch}; !slices.Equal(got, want) {
			t.Errorf("it holds %q, want %q", got, want)
		}
	}
	for _, arch := range architectures {
		for _, system := range []string{"linux", "darwin"} {
			t.Run(system+"_"+arch, func(t *testing.T) {
				dir := unpackArchive(t, system, arch)
				examine(t, system, arch, read(t, dir, "carrel"), dir)
			})
		}
		t.Run("deb_"+arch, func(t *testing.T) {
			root := unpackDeb(t, arch)
			examine(t, "linux", arch, read(t, root, "usr/bin/carrel"), filepath.Join(root, "usr/share/doc/carrel"))
			got := output(t, command(t, "dpkg-deb", "--show", "--showformat=${Architecture} ${Version}", deb(arch)))
			if want := arch + " 1.2.3~rc1"; got != want {
				t.Errorf("the package is %q, want %q", got, want)
			}
		})
	}
}

func TestTheSBOMListsOnlyWhatIsShipped(t *testing.T) {
	sbom := string(read(t, dist, stem+".cdx.json"))
	for purl, want := range map[string]bool{
		"golang/stdlib": true, "npm/preact": true, "npm/%40xterm/xterm": true,
		"npm/%40lezer/go": true, // indirect, and loaded on demand
		"npm/vite":        false, "npm/%40xterm/headless": false, "golang/pgregory.net/rapid": false,
	} {
		if got := strings.Contains(sbom, `"pkg:`+purl+"@"); got != want {
			t.Errorf("%s listed: %t, want %t", purl, got, want)
		}
	}
}

func TestLintianFindsNoError(t *testing.T) {
	for _, arch := range architectures {
		output(t, command(t, "lintian", "--fail-on=error", deb(arch)))
	}
}

func TestTheUnitsStayHardened(t *testing.T) {
	units := filepath.Join(unpackDeb(t, runtime.GOARCH), "usr/lib/systemd/system")
	for _, unit := range []string{"carrel.service", "carrel-socket-proxy.service"} {
		output(t, command(t, "systemd-analyze", "security", "--offline=true", "--threshold=20", filepath.Join(units, unit)))
	}
}
