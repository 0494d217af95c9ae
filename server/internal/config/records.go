package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
)

// maxRecords bounds each list of records.
const maxRecords = 2000

// holdsRecords reports whether a key is a list whose entries have keys of their own.
func (k key) holdsRecords() bool {
	list := reflect.TypeFor[Config]().FieldByIndex(k.index).Type
	return list.Kind() == reflect.Slice && list.Elem().Kind() == reflect.Struct
}

func entryName(list string, index int) string { return fmt.Sprintf("%s[%d]", list, index+1) }

// applyRecords replaces a list of records. An entry that is a plain value stands for its first key.
func (l *loader) applyRecords(k key, value *yaml.Node, from func(line int) origin) {
	list := k.in(&l.Config)
	list.SetZero()
	l.origins[k.name] = from(value.Line)
	if value.Kind != yaml.SequenceNode || len(value.Content) > maxRecords {
		l.reject(k.name, `expected a list of up to %d entries, each starting with "- "`, maxRecords)
		return
	}
	for i, entry := range value.Content {
		name, record := entryName(k.name, i), reflect.New(list.Type().Elem()).Elem()
		var fields []string
		l.origins[name] = from(entry.Line)
		for field := range record.Type().Fields() {
			fields = append(fields, field.Tag.Get("yaml"))
			l.origins[name+"."+field.Tag.Get("yaml")] = from(entry.Line)
		}
		pairs := yamlfile.Resolve(entry).Content
		if yamlfile.Resolve(entry).Kind != yaml.MappingNode {
			pairs = []*yaml.Node{{Value: fields[0], Line: entry.Line}, entry}
		}
		seen := map[string]bool{}
		for pair := range slices.Chunk(pairs, 2) {
			label := strings.ToLower(strings.TrimSpace(pair[0].Value))
			full, at := name+"."+label, slices.Index(fields, label)
			switch l.origins[full] = from(pair[0].Line); {
			case at < 0:
				l.origins[name] = from(pair[0].Line)
				l.reject(name, "unknown key %s: use %s", quote(label), strings.Join(fields, ", "))
			case seen[label]:
				l.reject(full, `it is set twice: start a second entry with "- "`)
			default:
				l.applyField(full, record.Field(at), yamlfile.Resolve(pair[1]))
			}
			seen[label] = true
		}
		list.Set(reflect.Append(list, record))
	}
}

func (l *loader) applyField(name string, field reflect.Value, value *yaml.Node) {
	texts, ok := plainValues(value, field)
	if !ok {
		l.reject(name, "%s", notPlain)
	} else if strings.TrimSpace(strings.Join(texts, "")) == "" || yamlfile.IsEmpty(value) {
		// Taken as absent, a key that narrows would leave the entry wider than was meant.
		l.reject(name, "it has no value: give one, or remove the key")
	}
	for _, text := range texts {
		if err := setField(field, text); err != nil && !yamlfile.IsEmpty(value) {
			l.reject(name, "%w", err)
		}
	}
}

// applyRecordsFrom reads a variable, which holds the list in YAML's brackets.
func (l *loader) applyRecordsFrom(k key, text string) {
	if !strings.HasPrefix(text, "[") {
		text = "[" + text + "]"
	}
	var document yaml.Node
	if yaml.Unmarshal([]byte(text), &document) != nil || len(document.Content) == 0 {
		l.origins[k.name] = origin{place: k.variable()}
		l.reject(k.name, `expected a list like [example.com, "*.example.org", {host: mirror.example, private: true}]`)
		return
	}
	l.applyRecords(k, document.Content[0], func(int) origin { return origin{place: k.variable()} })
}
