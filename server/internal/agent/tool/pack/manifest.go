// Package pack reads, signs and installs packs: the signed descriptions of the tools
// that the gateway may run.
package pack

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// Version is the version of the manifest's format.
	Version = 1
	// ManifestFile is the one file that a pack must have.
	ManifestFile = "pack.yaml"

	maxTools                       = 200
	defaultTimeout, maxTimeout     = 2 * time.Minute, 30 * time.Minute
	defaultOutputKiB, maxOutputKiB = 1024, 4096
)

// Access is what a tool may do with the project's files.
type Access string

// The levels of access.
const (
	AccessNone  Access = "none"
	AccessRead  Access = "read"
	AccessWrite Access = "write"
)

// Manifest is a pack.yaml.
type Manifest struct {
	Line        int
	Version     int                   `yaml:"version"`
	Name        string                `yaml:"name"`
	Description string                `yaml:"description"`
	Settings    map[string]Setting    `yaml:"settings"`
	Credentials map[string]Credential `yaml:"credentials"`
	Programs    map[string]Program    `yaml:"programs"`
	// Env, Files and Links apply to every tool. Files and Links are created in the tool's home folder.
	Env   map[string]string `yaml:"env"`
	Files map[string]string `yaml:"files"`
	Links map[string]string `yaml:"links"`
	Tools []*Tool           `yaml:"tools"`
}

// Setting is a value that the operator chooses. A setting with no default is required.
type Setting struct {
	Description string  `yaml:"description"`
	Default     *string `yaml:"default"`
}

// Credential is a credential that the pack's tools may ask the broker for.
type Credential struct {
	Description string `yaml:"description"`
	// Basic is a user name. If it is set, the name and the credential are encoded as for HTTP Basic authentication.
	Basic string `yaml:"basic"`
}

// Program is an executable in the sandbox image.
type Program struct {
	Line int
	Path string `yaml:"path"`
	// SHA256, if set, is the hash that the program must have.
	SHA256 string `yaml:"sha256"`
}

// ShortKey implements yamlfile.Shorthand.
func (Program) ShortKey() string { return "path" }

// Tool is one command.
type Tool struct {
	Line int
	// After parsing, Name has the pack's name and an underscore as its prefix.
	Name        string             `yaml:"name"`
	Description string             `yaml:"description"`
	Class       protocol.ToolClass `yaml:"class"`
	Input       map[string]any     `yaml:"input"`
	Binary      string             `yaml:"binary"`
	Helpers     []string           `yaml:"helpers"`
	Args        []Args             `yaml:"args"`
	Stdin       string             `yaml:"stdin"`
	Credentials []string           `yaml:"credentials"`
	Hosts       []string           `yaml:"hosts"`
	Project     Access             `yaml:"project"`
	Timeout     time.Duration      `yaml:"timeout"`
	OutputKiB   int                `yaml:"output_kib"`

	schema schema
}

// Args is a group of arguments that are included or omitted together. The group is omitted if it uses an input that
// was not given, or if the input that If names is absent or false.
type Args struct {
	Line int
	If   string   `yaml:"if"`
	Args []string `yaml:"args"`
}

// ShortKey implements yamlfile.Shorthand.
func (Args) ShortKey() string { return "args" }

var (
	// A pack's name has no underscore, so no two packs can have a tool of the same name.
	packName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,15}$`)
	toolName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,22}$`)
	keyName  = regexp.MustCompile(`^[A-Za-z_]\w{0,63}$`)
	hexHash  = regexp.MustCompile(`^[a-f0-9]{64}$`)
)

func normalize[T ~string](text T) T { return T(strings.ToLower(strings.TrimSpace(string(text)))) }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// ParseManifest reads a pack.yaml. Its error names the file and the line.
func ParseManifest(file string, content []byte) (*Manifest, error) {
	m := &Manifest{}
	if err := yamlfile.Decode(file, content, Version, m); err != nil {
		return nil, err
	}
	if err := m.check(); err != nil {
		return nil, yamlfile.Errorf(file, max(m.Line, 1), "%v", err)
	}
	for _, name := range sortedKeys(m.Programs) {
		p := m.Programs[name]
		p.Path, p.SHA256 = strings.TrimSpace(p.Path), normalize(p.SHA256)
		m.Programs[name] = p
		if !path.IsAbs(p.Path) || path.Clean(p.Path) != p.Path || p.SHA256 != "" && !hexHash.MatchString(p.SHA256) {
			return nil, yamlfile.Errorf(file, p.Line, "a program has a full path, like /usr/bin/git, and may have a sha256 of 64 digits")
		}
	}
	lines := map[string]int{}
	for _, t := range m.Tools {
		if err := m.prepare(t); err != nil {
			return nil, yamlfile.Errorf(file, t.Line, "%v", err)
		}
		if first := lines[t.Name]; first != 0 {
			return nil, yamlfile.Errorf(file, t.Line, "the tool on line %d has the same name", first)
		}
		lines[t.Name] = t.Line
		for _, group := range t.Args {
			if err := m.checkArgs(t, group); err != nil {
				return nil, yamlfile.Errorf(file, group.Line, "%v", err)
			}
		}
	}
	return m, nil
}

func (m *Manifest) check() error {
	m.Name = normalize(m.Name)
	if !packName.MatchString(m.Name) {
		return errors.New("a pack needs a name of a letter and then up to 15 letters, digits or hyphens")
	}
	if len(m.Tools) == 0 || len(m.Tools) > maxTools {
		return fmt.Errorf("a pack has from 1 to %d tools", maxTools)
	}
	for _, name := range slices.Concat(sortedKeys(m.Settings), sortedKeys(m.Credentials), sortedKeys(m.Env)) {
		if !keyName.MatchString(name) {
			return fmt.Errorf("%.80q cannot name a setting, a credential or a variable: use letters, digits and underscores", name)
		}
	}
	for _, name := range slices.Concat(sortedKeys(m.Files), sortedKeys(m.Links)) {
		if !filepath.IsLocal(name) || path.Clean(name) != name {
			return fmt.Errorf("%.80q is not a path within the tool's home: write one like .config/tool.json", name)
		}
	}
	// No input may reach a variable or a file, through which it could configure the program in any way.
	names := map[string][]string{fromSettings: sortedKeys(m.Settings), fromCredentials: sortedKeys(m.Credentials)}
	for what, texts := range map[string]map[string]string{"env": m.Env, "files": m.Files} {
		for _, name := range sortedKeys(texts) {
			if err := checkTemplate(texts[name], names); err != nil {
				return fmt.Errorf("%s: %s: %w", what, name, err)
			}
		}
	}
	for _, name := range sortedKeys(m.Credentials) {
		if err := checkTemplate(m.Credentials[name].Basic, map[string][]string{fromSettings: sortedKeys(m.Settings)}); err != nil {
			return fmt.Errorf("credentials: %s: %w", name, err)
		}
	}
	return nil
}

func (m *Manifest) prepare(t *Tool) (err error) {
	t.Name, t.Class, t.Description = normalize(t.Name), normalize(t.Class), strings.TrimSpace(t.Description)
	t.Project = cmp.Or(normalize(t.Project), AccessNone)
	t.Timeout, t.OutputKiB = cmp.Or(t.Timeout, defaultTimeout), cmp.Or(t.OutputKiB, defaultOutputKiB)
	switch {
	case !toolName.MatchString(t.Name):
		return errors.New("a tool needs a name of a letter and then up to 22 letters, digits or underscores")
	case t.Description == "":
		return errors.New("a tool needs a description")
	case !slices.Contains(protocol.ToolClasses, t.Class):
		return fmt.Errorf("a tool needs a class: one of %v, and not %.40q", protocol.ToolClasses, t.Class)
	case !slices.Contains([]Access{AccessNone, AccessRead, AccessWrite}, t.Project):
		return fmt.Errorf("project is none, read or write, and not %.40q", t.Project)
	case t.Class == protocol.ClassReadOnly && t.Project == AccessWrite:
		return errors.New("a tool that writes to the project is not read-only: give it another class")
	case t.Timeout < time.Second || t.Timeout > maxTimeout:
		return fmt.Errorf("timeout is from 1s to %v", maxTimeout)
	case t.OutputKiB < 1 || t.OutputKiB > maxOutputKiB:
		return fmt.Errorf("output_kib is from 1 to %d", maxOutputKiB)
	}
	t.Name = m.Name + "_" + t.Name
	for _, name := range t.programs() {
		if _, known := m.Programs[name]; !known {
			return fmt.Errorf(`binary and helpers name entries of "programs", which has no %.80q`, name)
		}
	}
	for _, name := range t.Credentials {
		if _, known := m.Credentials[name]; !known {
			return fmt.Errorf(`the pack's "credentials" has no %.80q`, name)
		}
	}
	for _, host := range t.Hosts {
		if err := checkTemplate(host, map[string][]string{fromSettings: sortedKeys(m.Settings)}); err != nil {
			return fmt.Errorf("hosts: %w", err)
		}
	}
	if err := t.compileSchema(); err != nil {
		return fmt.Errorf("input: %w", err)
	}
	if err := checkTemplate(t.Stdin, m.commandNames(t)); err != nil {
		return fmt.Errorf("stdin: %w", err)
	}
	if len(t.arrayInputs(t.Stdin)) > 0 {
		return errors.New("stdin cannot hold an array")
	}
	return nil
}

func (t *Tool) programs() []string { return append([]string{t.Binary}, t.Helpers...) }

// commandNames lists the names that arguments and standard input may use. Credentials are not among them,
// because a command is shown to the user and stored in receipts.
func (m *Manifest) commandNames(t *Tool) map[string][]string {
	return map[string][]string{fromSettings: sortedKeys(m.Settings), fromInput: sortedKeys(t.schema.types)}
}

func (m *Manifest) checkArgs(t *Tool, group Args) error {
	if _, known := t.schema.types[group.If]; group.If != "" && !known {
		return fmt.Errorf(`"if" names an input, and there is no %.80q`, group.If)
	}
	for _, arg := range group.Args {
		if err := checkTemplate(arg, m.commandNames(t)); err != nil {
			return err
		}
		if len(t.arrayInputs(arg)) > 1 {
			return errors.New("an argument can hold only one array")
		}
		if lead, hasInput := beforeInput(arg); hasInput && strings.HasPrefix(lead, "-") && !strings.Contains(lead, "=") {
			return fmt.Errorf(
				`in %.80q an input would be part of an option's name: write "--option={{input.name}}", or two arguments`, arg)
		}
	}
	return nil
}
