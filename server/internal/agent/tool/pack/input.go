package pack

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/carrel-dev/carrel/server/protocol"
)

// schema is a tool's Input, compiled.
type schema struct {
	resolved *jsonschema.Resolved
	// types holds the type of each input. An array's type is "[]" followed by its items' type.
	types map[string]string
}

// compileSchema compiles the tool's input schema, and makes it refuse unlisted names. It fetches nothing.
func (t *Tool) compileSchema() error {
	if t.Input == nil {
		t.Input = map[string]any{}
	}
	for key, value := range map[string]any{"type": "object", "additionalProperties": false} {
		if given, set := t.Input[key]; set && given != value {
			return fmt.Errorf("%s must be %v, or be left out", key, value)
		}
		t.Input[key] = value
	}
	var root jsonschema.Schema
	text, err := json.Marshal(t.Input)
	if err == nil {
		err = json.Unmarshal(text, &root)
	}
	if err == nil {
		err = checkKeywords(&root)
	}
	if err == nil {
		t.schema.resolved, err = root.Resolve(&jsonschema.ResolveOptions{ValidateDefaults: true})
	}
	if err != nil {
		return fmt.Errorf("not a JSON Schema that can be used: %.300s", err.Error())
	}
	t.schema.types = map[string]string{}
	for _, name := range sortedKeys(root.Properties) {
		item, prefix := root.Properties[name], ""
		if item.Type == "array" && item.Items != nil {
			item, prefix = item.Items, "[]"
		}
		if !keyName.MatchString(name) || !slices.Contains([]string{"string", "integer", "number", "boolean"}, item.Type) {
			return fmt.Errorf(
				"%.80q needs a name of letters, digits and underscores, and the type string, integer, number, boolean, or an array of one",
				name)
		}
		t.schema.types[name] = prefix + item.Type
	}
	return nil
}

// checkKeywords refuses unknown keywords, which JSON Schema ignores: a mistyped "pattern" would check nothing.
// It also refuses references, which could form a cycle.
func checkKeywords(s *jsonschema.Schema) error {
	if s == nil {
		return nil
	}
	if len(s.Extra) > 0 {
		return fmt.Errorf("%q is not a keyword", sortedKeys(s.Extra)[0])
	}
	if s.Ref+s.DynamicRef != "" {
		return errors.New("$ref is not supported: repeat a part with a YAML anchor")
	}
	subschemas := slices.Concat(s.AllOf, s.AnyOf, s.OneOf, s.PrefixItems, s.ItemsArray, []*jsonschema.Schema{
		s.Items, s.Not, s.If, s.Then, s.Else, s.Contains, s.PropertyNames,
		s.AdditionalProperties, s.AdditionalItems, s.UnevaluatedItems, s.UnevaluatedProperties,
	})
	for _, byName := range []map[string]*jsonschema.Schema{s.Properties, s.PatternProperties, s.DependentSchemas, s.DependencySchemas} {
		subschemas = slices.AppendSeq(subschemas, maps.Values(byName))
	}
	for _, part := range subschemas {
		if err := checkKeywords(part); err != nil {
			return err
		}
	}
	return nil
}

// arrayInputs returns the names of the array inputs that a template uses.
func (t *Tool) arrayInputs(text string) (names []string) {
	for _, found := range placeholder.FindAllStringSubmatch(text, -1) {
		if found[1] == fromInput && strings.HasPrefix(t.schema.types[found[2]], "[]") {
			names = append(names, found[2])
		}
	}
	return names
}

var schemaPath = regexp.MustCompile(`validating (root|/properties/)([^:]*): `)

// ReadInput validates a call's input and adds the defaults. Each word is one more input, as NAME=VALUE.
func (t *Tool) ReadInput(given map[string]any, words []string) (map[string]any, error) {
	input := map[string]any{}
	maps.Copy(input, given)
	for _, word := range words {
		if err := t.addWord(input, word); err != nil {
			return nil, err
		}
	}
	if text, err := json.Marshal(input); err != nil || len(text) > protocol.MaxToolInput {
		return nil, fmt.Errorf("the input is over the limit of %d KiB", protocol.MaxToolInput>>10)
	}
	for _, name := range sortedKeys(input) {
		if t.schema.types[name] == "" {
			return nil, fmt.Errorf("there is no input %.64q: %s", name, t.usage())
		}
	}
	err := t.schema.resolved.ApplyDefaults(&input)
	if err == nil {
		err = t.schema.resolved.Validate(input)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %s", protocol.Clip(strings.TrimSpace(schemaPath.ReplaceAllString(err.Error(), "$2 ")), 500), t.usage())
	}
	return input, nil
}

func (t *Tool) usage() string {
	text := "it takes"
	for _, name := range sortedKeys(t.schema.types) {
		word := name + "=" + strings.ToUpper(strings.TrimPrefix(t.schema.types[name], "[]"))
		if !slices.Contains(t.schema.resolved.Schema().Required, name) {
			word = "[" + word + "]"
		}
		text += " " + word
	}
	if len(t.schema.types) == 0 {
		return text + " none"
	}
	return text
}

func (t *Tool) addWord(input map[string]any, word string) error {
	name, text, isPair := strings.Cut(word, "=")
	kind, isList := strings.CutPrefix(t.schema.types[name], "[]")
	var value any = text
	if !isPair {
		return fmt.Errorf("%.64q is not NAME=VALUE: %s", word, t.usage())
	}
	if kind != "string" && json.Unmarshal([]byte(text), &value) != nil {
		value = text // Validation then reports the wrong type.
	}
	old, twice := input[name]
	if list, ok := old.([]any); isList && (ok || !twice) {
		value = append(slices.Clip(list), value)
	} else if twice {
		return fmt.Errorf("the input %.64q is given twice", name)
	}
	input[name] = value
	return nil
}

func asText(value any) string {
	if number, ok := value.(float64); ok {
		return strconv.FormatFloat(number, 'f', -1, 64)
	}
	return fmt.Sprint(value)
}
