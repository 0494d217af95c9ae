package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
)

// maxRecords bounds each list of records, such as egress.rules.
const maxRecords = 2000

// decodeOptions returns the options for decoding settings. originAt gives the origin of a value from its line.
func (l *loader) decodeOptions(originAt func(line int) origin) yamlfile.Options {
	return yamlfile.Options{
		Version:    Version,
		Overlay:    true,
		MaxEntries: maxRecords,
		SetText:    setField,
		Unknown:    adviseOnUnknownKey,
		Visit:      func(path string, line int) { l.origins[path] = originAt(line) },
	}
}

func (l *loader) applyFile(content []byte) {
	options := l.decodeOptions(func(line int) origin {
		return origin{source: fmt.Sprintf("%s:%d", l.File, line), dir: filepath.Dir(l.File)}
	})
	l.problems = append(l.problems, options.Decode(l.File, content, &l.Config)...)
}

// applyRecordsVariable sets a list of records from its environment variable, which holds a YAML list
// on one line. The outer brackets are optional.
func (l *loader) applyRecordsVariable(k key, text string) {
	if !strings.HasPrefix(text, "[") {
		text = "[" + text + "]"
	}
	from := origin{source: k.variable()}
	if _, err := yamlfile.Parse(from.source, []byte(text)); err != nil {
		l.origins[k.name] = from
		l.reject(k.name, `expected a list like [example.com, "*.example.org", {host: mirror.example, private: true}]`)
		return
	}
	options := l.decodeOptions(func(int) origin { return from })
	options.Path = k.name
	for _, err := range options.Decode(from.source, []byte(text), k.in(&l.Config).Addr().Interface()) {
		if problem, ok := errors.AsType[*yamlfile.Error](err); ok {
			err = fmt.Errorf("%s: %s", from.source, problem.Message) // A variable has no line numbers.
		}
		l.problems = append(l.problems, err)
	}
}

func adviseOnUnknownKey(name string) string {
	if meant := suggest(name); meant != "" {
		return "did you mean " + meant + "?"
	}
	return "remove it, or see docs/reference/configuration.md for the keys"
}

// holdsRecords reports whether a key is a list whose entries have keys of their own.
func (k key) holdsRecords() bool {
	list := reflect.TypeFor[Config]().FieldByIndex(k.index).Type
	return list.Kind() == reflect.Slice && list.Elem().Kind() == reflect.Struct
}

// ShortKey implements yamlfile.Shorthand.
func (Rule) ShortKey() string { return "host" }

// ShortKey implements yamlfile.Shorthand.
func (Secret) ShortKey() string { return "name" }

// ShortKey implements yamlfile.Shorthand.
func (Credential) ShortKey() string { return "name" }

// ShortKey implements yamlfile.Shorthand.
func (Adapter) ShortKey() string { return "name" }
