package config

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Debug configures the debugger.
type Debug struct {
	// Ask are the debugger actions for which an agent needs the user's approval: any of "launch", "attach",
	// "evaluate" and "breakpoint".
	Ask Names `yaml:"ask"`
	// Deny are the debugger actions that nobody may use, from the same list as "debug.ask".
	Deny Names `yaml:"deny"`
	// Mask hides secrets, and values that look like secrets, in what the debugger shows.
	Mask bool `yaml:"mask"`
	// Sidecar allows the break-glass sidecar, which lets a debugger attach to a process that cannot otherwise be
	// traced.
	Sidecar bool `yaml:"sidecar"`
	// Adapters are up to 32 more debuggers that speak the Debug Adapter Protocol.
	Adapters []Adapter `yaml:"adapters"`
}

// Adapter is a program in the sandbox that speaks the Debug Adapter Protocol.
type Adapter struct {
	Name       string   `yaml:"name"`
	Command    []string `yaml:"command"`
	Extensions Names    `yaml:"extensions"`
	// Launch is a JSON object that is merged over the usual arguments of a launch request.
	Launch string `yaml:"launch"`
	// Attach is the same as Launch, for an attach request.
	Attach string `yaml:"attach"`
}

const maxAdapters = 32

var (
	languageName = regexp.MustCompile(`^[a-z][a-z0-9+#-]{0,31}$`)
	extension    = regexp.MustCompile(`^\.[a-z0-9+_-]{1,16}$`)
)

func (l *loader) validateDebug(d *Debug) {
	for i := range d.Ask {
		l.checkOneOf("debug.ask", &d.Ask[i], protocol.DebugActions...)
	}
	for i := range d.Deny {
		l.checkOneOf("debug.deny", &d.Deny[i], protocol.DebugActions...)
		if slices.Contains(d.Ask, d.Deny[i]) {
			l.reject("debug.deny", "%s is in debug.ask too: keep one", quote(d.Deny[i]))
		}
	}
	if len(d.Adapters) > maxAdapters {
		l.reject("debug.adapters", "it may have at most %d entries", maxAdapters)
	}
	for i := range d.Adapters {
		name, a := yamlfile.EntryPath("debug.adapters", i), &d.Adapters[i]
		a.Name = strings.ToLower(a.Name)
		if !languageName.MatchString(a.Name) {
			l.reject(name, `it needs a short name for its language, like "name: dotnet"`)
		} else if slices.ContainsFunc(d.Adapters[:i], func(other Adapter) bool { return other.Name == a.Name }) {
			l.reject(name, "an earlier entry is named %s too", quote(a.Name))
		}
		l.validateAdapter(name, a)
	}
}

func (l *loader) validateAdapter(name string, a *Adapter) {
	switch {
	case len(a.Command) == 0:
		l.reject(name, `it needs the adapter's command in the sandbox, like "command: [netcoredbg, --interpreter=vscode]"`)
	case len(a.Command) == 1 && strings.ContainsAny(a.Command[0], "\"'`|&;<>\\"):
		l.reject(name+".command", "no shell runs it: write its words as a list")
	case len(a.Command) == 1:
		a.Command = strings.Fields(a.Command[0])
	}
	a.Extensions = splitWords(a.Extensions)
	for i, given := range a.Extensions {
		a.Extensions[i] = "." + strings.TrimLeft(strings.ToLower(given), "*.")
		if !extension.MatchString(a.Extensions[i]) {
			l.reject(name+".extensions", "%s is not a file extension, like .cs", quote(given))
		}
	}
	l.checkJSONObject(name+".launch", a.Launch)
	l.checkJSONObject(name+".attach", a.Attach)
}

func (l *loader) checkJSONObject(name, text string) {
	var object map[string]any
	if text != "" && (json.Unmarshal([]byte(text), &object) != nil || object == nil) {
		l.reject(name, `it must be a JSON object in single quotes, like '{"stopAtEntry": false}'`)
	}
}
