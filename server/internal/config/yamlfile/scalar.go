package yamlfile

import (
	"encoding/json"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// expectedValues describes, for error messages, what each kind of field takes.
var expectedValues = map[reflect.Kind]string{
	reflect.Bool:  "true or false",
	reflect.Int:   "a whole number",
	reflect.Int64: "a time, like 30s",
}

// fillScalar parses a plain value by YAML's rules, except that quotes around a number or a boolean are ignored.
func (d *decoder) fillScalar(v reflect.Value, node *yaml.Node, at position) {
	unquoted := yaml.Node{Kind: yaml.ScalarNode, Value: strings.TrimSpace(node.Value)}
	switch {
	case node.Kind != yaml.ScalarNode:
		d.failNotPlain(at)
	case v.Kind() == reflect.String:
		v.SetString(node.Value)
	case unquoted.ShortTag() == "!!null" || unquoted.Decode(v.Addr().Interface()) != nil:
		d.fail(at.line, "%s cannot be %.60q: it takes %s", at, node.Value, expectedValues[v.Kind()])
	}
}

// fillFromText replaces a plain value, or a list of strings, by way of Options.SetText.
func (d *decoder) fillFromText(v reflect.Value, node *yaml.Node, at position) {
	items := []*yaml.Node{node}
	if v.Kind() == reflect.Slice {
		items = itemsOf(node)
	}
	v.SetZero()
	blank := true
	for _, item := range items {
		item = resolve(item)
		switch {
		case !d.charge(item, at):
			return
		case hasCustomTag(item):
			d.failTag(at)
			return
		case item.Kind != yaml.ScalarNode:
			d.failNotPlain(at)
			return
		}
		blank = blank && strings.TrimSpace(item.Value) == ""
		if err := d.SetText(v, item.Value); err != nil {
			d.fail(at.line, "%s: %v", at, err)
		}
	}
	// An empty string or list would count as an absent key, and so widen the entry that it was meant to narrow.
	if blank && at.inList {
		d.failEmpty(at)
	}
}

// fillAny gives v the type and value that encoding/json would.
func (d *decoder) fillAny(v reflect.Value, node *yaml.Node, at position) {
	var value any
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.MappingNode:
		var object map[string]any
		d.fill(reflect.ValueOf(&object).Elem(), node, at)
		value = object
	case node.Kind == yaml.SequenceNode:
		var list []any
		d.fill(reflect.ValueOf(&list).Elem(), node, at)
		value = list
	case tag == "!!null":
	case tag == "!!bool" || tag == "!!int" || tag == "!!float":
		if json.Unmarshal([]byte(strings.ToLower(node.Value)), &value) != nil {
			d.fail(node.Line, "%.60q could be a number or text: write it as JSON does, or put it in quotes", node.Value)
		}
	default:
		value = node.Value
	}
	if value != nil {
		v.Set(reflect.ValueOf(value))
	}
}
