package config

import (
	"fmt"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
)

func (l *loader) place(line int) string { return l.File + ":" + strconv.Itoa(line) }

// rejectLine records a problem with the file's shape.
func (l *loader) rejectLine(line int, format string, args ...any) {
	l.problems = append(l.problems, fmt.Errorf("%s: %s", l.place(line), fmt.Sprintf(format, args...)))
}

func (l *loader) applyFile(content []byte) {
	root, err := yamlfile.Parse(l.File, content)
	if err != nil {
		l.problems = append(l.problems, err)
	}
	if root == nil {
		return
	}
	if root.Kind != yaml.MappingNode {
		l.rejectLine(root.Line, `expected settings, one a line, like "listen: 127.0.0.1:7680", with a space after the colon`)
		return
	}
	l.applySection(root, "", map[string]int{})
	if l.Version > Version {
		// A newer file's unknown keys are no mistakes, and would bury the cause.
		l.problems = nil
		l.reject("version", "this carrel reads version %d, and the file is version %d: upgrade carrel", Version, l.Version)
	}
}

// applySection recurses only into known sections, so no alias can take it
// deeper than Config goes.
func (l *loader) applySection(section *yaml.Node, prefix string, seen map[string]int) {
	for i := 0; i+1 < len(section.Content); i += 2 {
		label, value := yamlfile.Resolve(section.Content[i]), yamlfile.Resolve(section.Content[i+1])
		line := section.Content[i].Line
		name := prefix + strings.ReplaceAll(strings.ToLower(strings.TrimSpace(label.Value)), "-", "_")
		k, isKey := findKey(name)
		example := firstKeyIn(name)
		switch {
		case !isKey && example == "":
			l.rejectUnknown(line, name)
			continue
		case seen[name] != 0:
			l.rejectLine(line, "%s is already set on line %d: keep one of the two", name, seen[name])
			continue
		}
		seen[name] = line
		switch {
		case yamlfile.IsEmpty(value):
		case isKey:
			l.applyValue(k, value, line)
		case value.Kind == yaml.MappingNode:
			l.applySection(value, name+".", seen)
		default:
			l.rejectLine(line, `%s is a section: put its keys on the lines below it, indented, like "%s: VALUE"`, name, lastWord(example))
		}
	}
}

func (l *loader) applyValue(k key, value *yaml.Node, line int) {
	from := func(line int) origin { return origin{place: l.place(line), dir: filepath.Dir(l.File)} }
	if k.holdsRecords() {
		l.applyRecords(k, value, from)
	} else if texts, ok := plainValues(value, k.in(&l.Config)); ok {
		l.assign(k, from(line), texts...)
	} else {
		l.rejectLine(line, "%s: %s", k.name, notPlain)
	}
}

const notPlain = "expected a plain value: put it in quotes if it holds brackets or a colon, or starts with !"

// plainValues returns one text or, for a field that is a list, any number.
func plainValues(value *yaml.Node, field reflect.Value) (texts []string, ok bool) {
	items := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode && field.Kind() == reflect.Slice {
		items = value.Content
	}
	for _, item := range items {
		// To YAML, "!" starts a tag, and what is left of the value is not what was meant.
		if item = yamlfile.Resolve(item); item.Kind != yaml.ScalarNode || !strings.HasPrefix(item.ShortTag(), "!!") {
			return nil, false
		}
		texts = append(texts, item.Value)
	}
	return texts, true
}

func (l *loader) rejectUnknown(line int, name string) {
	if meant := suggest(name); meant != "" {
		l.rejectLine(line, "unknown key %s: did you mean %s?", quote(name), meant)
	} else {
		l.rejectLine(line, "unknown key %s: remove it, or see docs/reference/configuration.md for the keys", quote(name))
	}
}
