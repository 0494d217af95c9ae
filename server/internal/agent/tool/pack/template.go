package pack

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// These are the sources of a template's values.
const (
	fromInput       = "input"
	fromSettings    = "settings"
	fromCredentials = "credentials"
)

// placeholder matches {{SOURCE.NAME}}, and {{SOURCE.NAME | json}} for the value as a JSON string.
var placeholder = regexp.MustCompile(`\{\{\s*([a-z]+)\.(\w+)\s*(\|\s*json\s*)?\}\}`)

// checkTemplate refuses a placeholder that is malformed, or that names does not list under its source.
func checkTemplate(text string, names map[string][]string) error {
	for _, found := range placeholder.FindAllStringSubmatch(text, -1) {
		known, allowed := names[found[1]]
		if !allowed {
			return fmt.Errorf("%.80s cannot stand here, where only %s can", found[0], strings.Join(sortedKeys(names), " and "))
		}
		if !slices.Contains(known, found[2]) {
			return fmt.Errorf("%.80s is not declared", found[0])
		}
	}
	if rest := placeholder.ReplaceAllString(text, " "); strings.Contains(rest, "{{") {
		return fmt.Errorf("%.60q is not a slot: write one like {{input.name}}", rest[strings.Index(rest, "{{"):])
	}
	return nil
}

// beforeInput returns the part of a template before its first input placeholder.
func beforeInput(text string) (lead string, hasInput bool) {
	for _, at := range placeholder.FindAllStringSubmatchIndex(text, -1) {
		if text[at[2]:at[3]] == fromInput {
			return text[:at[0]], true
		}
	}
	return text, false
}

// values fill templates. A key is SOURCE.NAME.
type values map[string]string

func (v values) add(source string, from map[string]string) values {
	for name, value := range from {
		v[source+"."+name] = value
	}
	return v
}

// fill replaces placeholders in a single pass, so a value is never read as a template. It reports whether every placeholder had a value.
func (v values) fill(text string) (filled string, complete bool) {
	complete = true
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		found := placeholder.FindStringSubmatch(match)
		value, given := v[found[1]+"."+found[2]]
		complete = complete && given
		if found[3] != "" {
			quoted, _ := json.Marshal(value) // Encoding a string cannot fail.
			return string(quoted)
		}
		return value
	}), complete
}
