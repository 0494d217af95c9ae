package inspector

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/protocol"
)

// objectGroup keeps the inspected objects alive until the program resumes.
const objectGroup = "carrel"

// remoteObject is the protocol's RemoteObject.
type remoteObject struct {
	Type, Subtype, ClassName, Description, ObjectID string
	Value                                           json.RawMessage
	Preview                                         *struct {
		Overflow   bool
		Properties []struct{ Name, Type, Value string }
	}
}

// evalResult is the result of running some code.
type evalResult struct {
	Result           remoteObject
	ExceptionDetails *struct{ Exception remoteObject }
}

func (o evalResult) thrown() error {
	if o.ExceptionDetails == nil {
		return nil
	}
	return protocol.Errorf(protocol.CodeInvalid, "%s", protocol.Clip(o.ExceptionDetails.Exception.text(), 4000))
}

func (r remoteObject) kind() string { return cmp.Or(r.ClassName, r.Subtype, r.Type) }

// summary identifies a thrown value well enough to compare it with another.
func (r remoteObject) summary() string { return r.Type + r.Description + string(r.Value) }

func (r remoteObject) text() string {
	switch {
	case r.Type == "string":
		return strconv.Quote(r.plain())
	case r.Type == "function":
		first, _, _ := strings.Cut(r.Description, "\n")
		return protocol.Clip(first, 80)
	case r.Subtype == "error":
		message, _, _ := strings.Cut(r.Description, "\n    at ")
		return message
	case r.Preview == nil || !slices.Contains([]string{"", "array", "typedarray", "promise"}, r.Subtype):
		return cmp.Or(r.Description, string(r.Value), r.Type)
	}
	var parts []string
	listed := strings.HasSuffix(r.Subtype, "array")
	for _, p := range r.Preview.Properties {
		part := cmp.Or(p.Value, p.Type)
		if p.Type == "string" {
			part = strconv.Quote(p.Value)
		}
		if !listed {
			parts = append(parts, p.Name+": "+part)
		} else if _, err := strconv.Atoi(p.Name); err == nil {
			parts = append(parts, part)
		}
	}
	if r.Preview.Overflow {
		parts = append(parts, "…")
	}
	if listed {
		return r.Description + " [" + strings.Join(parts, ", ") + "]"
	}
	return strings.TrimPrefix(r.Description+" {", "Object ") + strings.Join(parts, ", ") + "}"
}

// plain is like text, but does not quote a string.
func (r remoteObject) plain() (text string) {
	if r.Type != "string" {
		return r.text()
	}
	_ = json.Unmarshal(r.Value, &text)
	return text
}

func consoleText(args []remoteObject) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = arg.plain()
	}
	return strings.Join(words, " ")
}

type scope struct {
	Type, Name string
	Object     remoteObject
}

// commonJSVariables are the variables that CommonJS adds to every file.
var commonJSVariables = []string{"exports", "require", "module", "__filename", "__dirname"}

func (s *session) scopes(p *pause, f callFrame) (scopes []driver.Scope) {
	local := true
	for depth, one := range f.ScopeChain {
		name := strings.TrimSpace(one.Type + " " + one.Name)
		v := driver.Value{Name: strings.ToUpper(name[:min(1, len(name))]) + name[min(1, len(name)):]}
		v.Children = func(ctx context.Context, from, _ int) ([]driver.Value, error) {
			all, err := s.properties(ctx, one.Object)
			if errors.Is(err, driver.ErrTooLarge) {
				all, err = s.page(ctx, one.Object, 0, 1000)
			}
			if p.evaluated.Load() && one.Type != "global" && one.Type != "with" {
				s.reread(ctx, f, depth, all)
			}
			if slices.ContainsFunc(all, func(v driver.Value) bool { return v.Name == "__dirname" }) {
				all = slices.DeleteFunc(all, func(v driver.Value) bool { return slices.Contains(commonJSVariables, v.Name) })
			} else if one.Type == "local" && f.This.ObjectID != "" && f.This.ClassName != "global" {
				all = append(all, s.valueOf("this", f.This))
			}
			return driver.Skip(all, from), err
		}
		scopes = append(scopes, driver.Scope{Value: v, Local: local && one.Type != "global"})
		local = local && one.Type != "local" && one.Type != "module"
	}
	return scopes
}

// reread brings a scope's variables up to date, because V8 returns a copy that it made at the stop.
// It skips a variable that an inner scope shadows, which an expression in this frame cannot have assigned to.
func (s *session) reread(ctx context.Context, f callFrame, depth int, variables []driver.Value) {
	hidden := map[string]bool{}
	for _, inner := range f.ScopeChain[:depth] {
		names, err := s.list(ctx, inner.Object.ObjectID)
		if err != nil {
			return
		}
		for _, p := range names {
			hidden[p.Name] = true
		}
	}
	for i, v := range variables[:min(len(variables), maxReread)] {
		if hidden[v.Name] {
			continue
		}
		var out evalResult
		err := s.call(ctx, "Debugger.evaluateOnCallFrame", params{
			"callFrameId": f.CallFrameID, "expression": v.Name, "objectGroup": objectGroup,
			"generatePreview": true, "silent": true, "throwOnSideEffect": true,
		}, &out)
		if err == nil && out.thrown() == nil {
			variables[i] = s.valueOf(v.Name, out.Result)
		}
	}
}

// maxReread bounds the variables of one scope that are read again, at one call each.
const maxReread = 200

func (s *session) evaluate(ctx context.Context, f callFrame, expression string) (driver.Value, error) {
	var out evalResult
	err := s.call(ctx, "Debugger.evaluateOnCallFrame", params{
		"callFrameId": f.CallFrameID, "expression": expression, "objectGroup": objectGroup, "generatePreview": true, "silent": true,
		"includeCommandLineAPI": true, "timeout": (driver.Timeout / 2).Milliseconds(),
	}, &out)
	return s.valueOf("", out.Result), cmp.Or(err, out.thrown())
}

func (s *session) valueOf(name string, r remoteObject) driver.Value {
	v := driver.Value{Name: name, Text: r.text(), Type: r.kind()}
	if r.Type != "object" || r.ObjectID == "" {
		return v
	}
	r = remoteObject{ObjectID: r.ObjectID, Subtype: r.Subtype}
	v.Children = func(ctx context.Context, from, count int) ([]driver.Value, error) {
		if slices.Contains([]string{"array", "typedarray", "map", "set"}, r.Subtype) {
			return s.page(ctx, r, from, count)
		}
		all, err := s.properties(ctx, r)
		if errors.Is(err, driver.ErrTooLarge) {
			return s.page(ctx, r, from, count)
		}
		return driver.Skip(all, from), err
	}
	return v
}

type property struct {
	Name  string
	Value *remoteObject
}

func (s *session) list(ctx context.Context, object string) ([]property, error) {
	var found struct{ Result, PrivateProperties, InternalProperties []property }
	err := s.call(ctx, "Runtime.getProperties", params{"objectId": object, "ownProperties": true, "generatePreview": true}, &found)
	return slices.Concat(found.Result, found.PrivateProperties, found.InternalProperties), err
}

// properties lists an object's own properties, without running any getter.
func (s *session) properties(ctx context.Context, r remoteObject) (values []driver.Value, err error) {
	all, err := s.list(ctx, r.ObjectID)
	for _, p := range all {
		if p.Value == nil {
			values = append(values, driver.Value{Name: p.Name, Text: "(getter)"})
		} else if p.Name != "[[Prototype]]" {
			values = append(values, s.valueOf(p.Name, *p.Value))
		}
	}
	return values, err
}

// pager returns one page of alternating names and values. The inspector alone would send every item, and each string in full.
const pager = `function (kind, from, count) {
  const page = [];
  const add = (name, v) => page.push(String(name), typeof v === "string" && v.length > 1e6 ? v.slice(0, 1e6) + "…" : v);
  const own = (key) => (d => d && "value" in d ? d.value : d && "(getter)")(Object.getOwnPropertyDescriptor(this, key));
  if (kind === "map" || kind === "set") {
    let i = 0;
    for (const entry of this) {
      if (i >= from + count) break;
      if (i >= from) kind === "map" && Object(entry[0]) !== entry[0] ? add(entry[0], entry[1]) : add(i, entry);
      i++;
    }
  } else if (kind.endsWith("array")) {
    for (let i = from; i < Math.min(this.length, from + count); i++) add(i, own(i));
  } else {
    for (const key of Object.keys(this).slice(from, from + count)) add(key, own(key));
  }
  return page;
}`

// page runs pager on an object. V8 refuses any side effect that this would have on the program.
func (s *session) page(ctx context.Context, r remoteObject, from, count int) (values []driver.Value, err error) {
	var out evalResult
	err = s.call(ctx, "Runtime.callFunctionOn", params{
		"objectId": r.ObjectID, "functionDeclaration": pager, "objectGroup": objectGroup, "silent": true, "throwOnSideEffect": true,
		"arguments": []params{{"value": r.Subtype}, {"value": from}, {"value": count}},
	}, &out)
	err = cmp.Or(err, out.thrown())
	if err != nil {
		return nil, err
	}
	all, err := s.list(ctx, out.Result.ObjectID)
	for ; len(all) > 1 && all[0].Name != "length" && all[0].Value != nil && all[1].Value != nil; all = all[2:] {
		values = append(values, s.valueOf(all[0].Value.plain(), *all[1].Value))
	}
	return values, err
}
