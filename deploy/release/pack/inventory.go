package main

import (
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// dependency is third-party code that a release contains. One list of them gives
// both the SBOM and the licence notices, so the two cannot differ.
type dependency struct {
	kind          string // as in a package URL
	name, version string
	spdx          string // only npm packages declare one
	notice        string
}

func (p dependency) purl() string {
	escape := strings.NewReplacer("@", "%40", "+", "%2B").Replace
	return "pkg:" + p.kind + "/" + escape(p.name) + "@" + escape(p.version)
}

// inventory asks the binaries and the bundler, since go.mod and package.json
// also list what only tests and tools use.
func (r *release) inventory(binaries []string) ([]dependency, error) {
	modules, err := goDependencies(binaries)
	if err != nil {
		return nil, err
	}
	packages, err := npmDependencies(filepath.Join(r.work, "web"))
	if err != nil {
		return nil, err
	}
	deps := append(modules, packages...)
	for _, p := range deps {
		if p.notice == "" {
			return nil, fmt.Errorf("%s %s has no licence file, so it cannot be shipped", p.name, p.version)
		}
	}
	return deps, nil
}

func goDependencies(binaries []string) ([]dependency, error) {
	versions := map[string]string{}
	for _, binary := range binaries {
		info, err := buildinfo.ReadFile(binary)
		if err != nil {
			return nil, err
		}
		versions["stdlib"] = "v" + strings.TrimPrefix(info.GoVersion, "go")
		for _, module := range info.Deps {
			if module.Replace != nil {
				return nil, fmt.Errorf("go.mod replaces %s, so the SBOM would name the wrong code", module.Path)
			}
			versions[module.Path] = module.Version
		}
	}
	var deps []dependency
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		args := []string{"list", "-m", "-f", "{{.Dir}}", name}
		if name == "stdlib" {
			args = []string{"env", "GOROOT"}
		}
		dir, err := run(nil, "go", args...)
		if err != nil {
			return nil, err
		}
		notice, err := readNotices(strings.TrimSpace(dir))
		if err != nil {
			return nil, err
		}
		deps = append(deps, dependency{kind: "golang", name: name, version: versions[name], notice: notice})
	}
	return deps, nil
}

var noticeFileName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)`)

func readNotices(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	var texts []string
	for _, entry := range entries {
		if name := entry.Name(); noticeFileName.MatchString(name) && !entry.IsDir() && filepath.Ext(name) != ".go" {
			text, err := os.ReadFile(filepath.Join(dir, name))
			if err != nil {
				return "", err
			}
			texts = append(texts, "--- "+name+"\n\n"+strings.Trim(string(text), "\n"))
		}
	}
	return strings.Join(texts, "\n\n"), nil
}

func npmDependencies(scratch string) ([]dependency, error) {
	_, err := run(nil, "web/node_modules/.bin/vite", "build", "web",
		"--config=deploy/release/bundled.config.mjs", "--outDir="+scratch, "--logLevel=error")
	if err != nil {
		return nil, err
	}
	listing, err := os.ReadFile(filepath.Join(scratch, "bundled.json"))
	if err != nil {
		return nil, err
	}
	var packages []struct{ Name, Version, Identifier, Text string }
	if err := json.Unmarshal(listing, &packages); err != nil {
		return nil, err
	}
	deps := make([]dependency, len(packages))
	for i, p := range packages {
		deps[i] = dependency{kind: "npm", name: p.Name, version: p.Version, spdx: p.Identifier, notice: p.Text}
	}
	return deps, nil
}

func notices(deps []dependency) []byte {
	text := []byte("Carrel contains the software below, each under its own licence.\n" +
		"The source of a Go module is in the Go module mirror, and that of an npm package in the npm registry.\n")
	rule := strings.Repeat("=", 78)
	for _, p := range deps {
		text = fmt.Appendf(text, "\n%s\n%s %s (%s)\n%s\n\n%s\n", rule, p.name, p.version, p.kind, rule, p.notice)
	}
	return text
}

// sbom returns a CycloneDX document that covers every platform.
func (r *release) sbom(deps []dependency) any {
	type object = map[string]any
	describe := func(role, name string, p dependency) object {
		c := object{"type": role, "bom-ref": p.purl(), "purl": p.purl(), "name": name, "version": p.version}
		if p.spdx != "" {
			c["licenses"] = []object{{"expression": p.spdx}}
		}
		return c
	}
	carrel := dependency{kind: "golang", name: "github.com/carrel-dev/carrel", version: r.version, spdx: "Apache-2.0"}
	var components []object
	var refs []string
	for _, p := range deps {
		components, refs = append(components, describe("library", p.name, p)), append(refs, p.purl())
	}
	return object{
		"bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1,
		"metadata":     object{"timestamp": r.time, "component": describe("application", "carrel", carrel)},
		"components":   components,
		"dependencies": []object{{"ref": carrel.purl(), "dependsOn": refs}},
	}
}
