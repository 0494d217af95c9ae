package dap

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Custom is an adapter that the operator has configured. The adapter launches its programs itself.
type Custom struct{ config config.Adapter }

// NewCustom returns a Custom for settings that have been validated.
func NewCustom(a config.Adapter) Custom { return Custom{a} }

// Launch implements driver.Language.
func (c Custom) Launch(ctx context.Context, h driver.Host, l driver.Launch) (driver.Session, error) {
	if l.Test != "" && !strings.Contains(c.config.Launch, "${test}") || len(l.Runtime) > 0 {
		return nil, protocol.Errorf(protocol.CodeInvalid,
			`the adapter for %s has no use for "test" or "runtime": give the program what it needs in "args"`, c.config.Name)
	}
	env := map[string]string{}
	for _, entry := range l.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	values := arguments{
		"program": l.Program, "args": append([]string{}, l.Args...), "dir": cmp.Or(l.Dir, driver.Workspace), "env": env, "test": l.Test,
	}
	defaults := arguments{"program": "${program}", "args": "${args}", "cwd": "${dir}"}
	if len(env) > 0 {
		defaults["env"] = "${env}"
	}
	return c.start(ctx, h, "launch", mergeArguments(defaults, c.config.Launch, values))
}

// Attach implements driver.Language.
func (c Custom) Attach(ctx context.Context, h driver.Host, p link.Process) (driver.Session, error) {
	defaults := arguments{"pid": "${pid}", "processId": "${pid}"}
	return c.start(ctx, h, "attach", mergeArguments(defaults, c.config.Attach, arguments{"pid": p.PID}))
}

func (c Custom) start(ctx context.Context, h driver.Host, request string, args arguments) (driver.Session, error) {
	s, err := startAdapter(ctx, h, c.config.Command, dialect{})
	if err != nil {
		return nil, err
	}
	return s, s.initialize(ctx, c.config.Name, request, args)
}

// mergeArguments merges the operator's JSON over the defaults, where null removes an argument. A string that is
// exactly ${name} is then replaced by that value, so a caller's text is never parsed as JSON.
func mergeArguments(defaults arguments, given string, values arguments) arguments {
	_ = json.Unmarshal([]byte(given), &defaults) // The JSON is empty, or was validated with the settings.
	maps.DeleteFunc(defaults, func(_ string, v any) bool { return v == nil })
	var replace func(any) any
	replace = func(v any) any {
		switch v := v.(type) {
		case string:
			for name, value := range values {
				if v == "${"+name+"}" {
					return value
				}
			}
		case []any:
			for i := range v {
				v[i] = replace(v[i])
			}
		case arguments:
			for key := range v {
				v[key] = replace(v[key])
			}
		}
		return v
	}
	replace(defaults)
	return defaults
}
