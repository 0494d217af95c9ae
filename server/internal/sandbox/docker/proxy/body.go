package proxy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"
)

// requireBody returns a body check that admits only the JSON form of want.
func requireBody(want any) func(*Proxy, *call, []byte) error {
	return func(_ *Proxy, c *call, body []byte) error {
		got, err := parseJSON(body)
		if err != nil {
			return err
		}
		c.body = want
		return mustEqual(got, want)
	}
}

// parseJSON reads one JSON value into maps, slices and scalars. Keys are kept
// exactly: decoding into a struct would fold their case and merge duplicates.
func parseJSON(body []byte) (any, error) {
	if !utf8.Valid(body) {
		return nil, refuse("the body is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	value, err := parseValue(decoder, maxDepth)
	if err != nil {
		return nil, refuse("the body is not strict JSON: %v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, refuse("the body has trailing data")
	}
	return value, nil
}

func parseValue(decoder *json.Decoder, depth int) (any, error) {
	token, err := decoder.Token()
	open, nested := token.(json.Delim)
	if err != nil || !nested {
		return token, err
	}
	if depth == 0 {
		return nil, fmt.Errorf("it nests deeper than %d", maxDepth)
	}
	object, array := map[string]any{}, []any{}
	for decoder.More() {
		var key string
		if open == '{' {
			if token, err = decoder.Token(); err != nil {
				return nil, err
			}
			key, _ = token.(string) // the decoder yields nothing else here
			if _, seen := object[key]; seen {
				return nil, fmt.Errorf("duplicate key %.40q", key)
			}
		}
		value, err := parseValue(decoder, depth-1)
		if err != nil {
			return nil, err
		}
		if open == '{' {
			object[key] = value
		} else {
			array = append(array, value)
		}
	}
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	if open == '{' {
		return object, nil
	}
	return array, nil
}

// mustEqual refuses a parsed body unless it is the JSON form of want, key for
// key. So a key that is unknown, or spelled in another case, never passes.
func mustEqual(got, want any) error {
	encoded, err := json.Marshal(want)
	if err != nil {
		return err
	}
	wantTree, err := parseJSON(encoded)
	if err != nil {
		return err
	}
	if found := difference("body", got, wantTree); found != "" {
		return refuse("the request differs from the hardened spec: %s (the server and the socket proxy need the same version and settings)",
			found)
	}
	return nil
}

// difference describes the first place where two trees differ, if any.
func difference(path string, got, want any) string {
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			return objectDifference(path, got, want)
		}
	case []any:
		if got, ok := got.([]any); ok && len(got) == len(want) {
			for i := range want {
				if found := difference(fmt.Sprintf("%s[%d]", path, i), got[i], want[i]); found != "" {
					return found
				}
			}
			return ""
		}
	default:
		if got == want {
			return ""
		}
	}
	encoded, _ := json.Marshal(want) // it was parsed from JSON
	return fmt.Sprintf("%s must be %.200s", path, encoded)
}

func objectDifference(path string, got, want map[string]any) string {
	for _, key := range slices.Sorted(maps.Keys(got)) {
		wanted, known := want[key]
		if !known {
			return fmt.Sprintf("%s may not have the key %.40q", path, key)
		}
		if found := difference(path+"."+key, got[key], wanted); found != "" {
			return found
		}
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if _, present := got[key]; !present {
			return fmt.Sprintf("%s.%s is missing", path, key)
		}
	}
	return ""
}
