package yamlfile

import (
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// These bound a file with its aliases followed.
const (
	maxValues = 100_000
	maxDepth  = 32
	maxText   = 4 << 20
)

// Shorthand is a struct that a plain value or a list may stand for.
type Shorthand interface {
	// ShortKey names the key that such a value is given to.
	ShortKey() string
}

// Decode fills the struct that v points to from a file of this version or an older one.
//
// Keys are read in any letter case. One that is unknown, repeated or has no value is an
// error, since a key that narrows a rule must never be passed over. A plain value stands
// for a list of one. A field named Line gets its struct's line, and an any is read as JSON is.
func Decode(file string, content []byte, version int, v any) error {
	root, err := Parse(file, content)
	if root == nil {
		return err
	}
	// A newer file's unknown keys are no mistakes, and would bury the cause.
	for pair := range slices.Chunk(root.Content, 2) {
		if root.Kind == yaml.MappingNode && keyName(pair[0]) == "version" {
			if given, err := strconv.Atoi(strings.TrimSpace(pair[1].Value)); err != nil || given < 1 {
				return Errorf(file, pair[0].Line, `write "version: %d"`, version)
			} else if given > version {
				return Errorf(file, pair[0].Line, "this carrel reads version %d, and the file is version %d: upgrade carrel", version, given)
			}
		}
	}
	return (&decoder{file: file}).fill(reflect.ValueOf(v).Elem(), root, "the file", 0)
}

type decoder struct {
	file         string
	values, text int
}

func keyName(key *yaml.Node) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(Resolve(key).Value)), "-", "_")
}

func (d *decoder) fill(v reflect.Value, node *yaml.Node, name string, depth int) error {
	line := node.Line
	node = Resolve(node)
	if d.values, d.text = d.values+1, d.text+len(node.Value); d.values > maxValues || d.text > maxText || depth > maxDepth {
		return Errorf(d.file, line, "the file is over the limit of %d values, %d MiB of text or %d levels", maxValues, maxText>>20, maxDepth)
	}
	switch {
	case !strings.HasPrefix(node.ShortTag(), "!!"):
		return Errorf(d.file, line, "%s starts with !, which YAML takes for a tag: put it in quotes", name)
	case v.Kind() == reflect.Interface:
		return d.fillAny(v, node, name, depth)
	case IsEmpty(node):
		return Errorf(d.file, line, "%s has no value: give one, or remove it", name)
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return d.fill(v.Elem(), node, name, depth)
	case reflect.Struct:
		return d.fillStruct(v, node, name, depth)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		return d.eachPair(node, name, func(key *yaml.Node) string { return strings.TrimSpace(Resolve(key).Value) }, func(key string, _ int, value *yaml.Node) error {
			item := reflect.New(v.Type().Elem()).Elem()
			defer func() { v.SetMapIndex(reflect.ValueOf(key), item) }()
			return d.fill(item, value, strconv.Quote(key), depth+1)
		})
	case reflect.Slice:
		items := node.Content
		if node.Kind != yaml.SequenceNode {
			items = []*yaml.Node{node}
		}
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			if err := d.fill(v.Index(i), item, name, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	if node.Kind != yaml.ScalarNode {
		return Errorf(d.file, line, "%s takes a plain value: put it in quotes if it holds brackets, braces or a colon", name)
	} else if v.Kind() == reflect.String {
		v.SetString(node.Value)
	} else if unquoted := (yaml.Node{Kind: yaml.ScalarNode, Value: strings.TrimSpace(node.Value)}); unquoted.ShortTag() == "!!null" || unquoted.Decode(v.Addr().Interface()) != nil {
		return Errorf(d.file, line, "%s cannot be %.60q: it takes %s", name, node.Value, map[reflect.Kind]string{
			reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Int64: "a time, like 30s",
		}[v.Kind()])
	}
	return nil
}

func (d *decoder) fillAny(v reflect.Value, node *yaml.Node, name string, depth int) error {
	var value any
	var err error
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.MappingNode:
		var object map[string]any
		err = d.fill(reflect.ValueOf(&object).Elem(), node, name, depth)
		value = object
	case node.Kind == yaml.SequenceNode:
		var list []any
		err = d.fill(reflect.ValueOf(&list).Elem(), node, name, depth)
		value = list
	case tag == "!!null":
		return nil
	case tag == "!!bool" || tag == "!!int" || tag == "!!float":
		if json.Unmarshal([]byte(strings.ToLower(node.Value)), &value) != nil {
			return Errorf(d.file, node.Line, "%.60q could be a number or text: write it as JSON does, or put it in quotes", node.Value)
		}
	default:
		value = node.Value
	}
	v.Set(reflect.ValueOf(value))
	return err
}

func (d *decoder) fillStruct(v reflect.Value, node *yaml.Node, name string, depth int) error {
	if field := v.FieldByName("Line"); field.IsValid() {
		field.SetInt(int64(node.Line))
	}
	if short, ok := reflect.TypeAssert[Shorthand](v); ok && node.Kind != yaml.MappingNode {
		node = &yaml.Node{Kind: yaml.MappingNode, Line: node.Line, Content: []*yaml.Node{{Value: short.ShortKey()}, node}}
	}
	var keys []string
	fields := map[string]reflect.Value{}
	for i := range v.NumField() {
		if key := v.Type().Field(i).Tag.Get("yaml"); key != "" {
			keys, fields[key] = append(keys, key), v.Field(i)
		}
	}
	return d.eachPair(node, name, keyName, func(key string, line int, value *yaml.Node) error {
		if field, known := fields[key]; known {
			return d.fill(field, value, key, depth+1)
		}
		return Errorf(d.file, line, "unknown key %.60q: use %s", key, strings.Join(keys, ", "))
	})
}

func (d *decoder) eachPair(node *yaml.Node, name string, keyOf func(*yaml.Node) string, visit func(key string, line int, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode {
		return Errorf(d.file, node.Line, `%s takes keys, one a line, like "key: value"`, name)
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, line := keyOf(pair[0]), pair[0].Line
		if Resolve(pair[0]).Kind > 0 && Resolve(pair[0]).Kind != yaml.ScalarNode {
			return Errorf(d.file, line, `to YAML a brace starts a list of keys: put the value in quotes, like "{{input.name}}"`)
		} else if first, twice := seen[key]; twice {
			return Errorf(d.file, line, `%.60q is already set on line %d: keep one, or start a second entry with "- "`, key, first)
		}
		seen[key], d.text = line, d.text+len(key)
		if err := visit(key, line, pair[1]); err != nil {
			return err
		}
	}
	return nil
}
