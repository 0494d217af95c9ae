// Package schema checks what clients and guests send against the protocol's
// types. Its errors are *protocol.Error, and name the key at fault.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Message returns a pointer to the client's message in data, refusing all that
// its schema does not describe. With an error it still returns what it could
// read of a known type, so that the refusal can name the request.
func Message(data []byte) (protocol.Message, error) {
	keys, name, err := scan(data)
	if err != nil {
		return nil, err
	}
	m := protocol.New(protocol.FromClient, name)
	if m == nil {
		return nil, invalid("unknown message type %.64q", name)
	}
	return m, fill(m, data, slices.DeleteFunc(keys, func(key string) bool { return key == "type" }))
}

// Body reads an HTTP body into the struct that v points to, as strictly as
// Message. An empty body is an empty object.
func Body(data []byte, v any) error {
	if len(data) == 0 {
		return Check(v)
	}
	keys, _, err := scan(data)
	if err != nil {
		return err
	}
	return fill(v, data, keys)
}

// Guest returns a pointer to a guest's message. Unknown keys are dropped,
// because a guest may be of another release.
func Guest(known []protocol.Message, data []byte) (protocol.Message, error) {
	if _, _, err := scan(data); err != nil {
		return nil, err
	}
	m, err := protocol.Decode(known, data)
	if err != nil {
		return nil, invalid("%.200q", err.Error())
	}
	return m, Check(m)
}

func invalid(format string, args ...any) error {
	return protocol.Errorf(protocol.CodeInvalid, format, args...)
}

func fill(v any, data []byte, keys []string) error {
	err := json.Unmarshal(data, v)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("%.64q cannot be this %.64s", mismatch.Field, mismatch.Value)
	} else if err != nil {
		return invalid("not valid JSON: %v", err)
	}
	fields := reflect.VisibleFields(reflect.TypeOf(v).Elem())
	for _, key := range keys {
		if !slices.ContainsFunc(fields, func(f reflect.StructField) bool { return jsonName(f) == key }) {
			return invalid("unknown key %.64q", key)
		}
	}
	return Check(v)
}

func jsonName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

// maxKeys is well above the keys of any message.
const maxKeys = 64

// scan checks that data is one JSON object within the limits, and returns its
// keys and its "type".
func scan(data []byte) (keys []string, messageType string, err error) {
	if !utf8.Valid(data) {
		return nil, "", invalid("the JSON is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if first, err := decoder.Token(); err != nil || first != json.Delim('{') {
		return nil, "", invalid("expected a JSON object")
	}
	values := 0
	for decoder.More() {
		token, err := decoder.Token()
		key, isKey := token.(string)
		switch {
		case err != nil || !isKey:
			return nil, "", invalid("not valid JSON: expected a key at byte %d", decoder.InputOffset())
		case slices.Contains(keys, key):
			return nil, "", invalid("the key %.64q appears twice", key)
		case len(keys) == maxKeys:
			return nil, "", invalid("the object has more than %d keys", maxKeys)
		}
		keys = append(keys, key)
		value, err := skipValue(decoder, &values)
		if err != nil {
			return nil, "", err
		}
		if key == "type" {
			messageType, _ = value.(string)
		}
	}
	if last, err := decoder.Token(); err != nil || last != json.Delim('}') {
		return nil, "", invalid("not valid JSON: the object does not end")
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, "", invalid("data follows the JSON object")
	}
	return keys, messageType, nil
}

// skipValue reads one value of the outer object and returns its last token. It adds what it reads to values.
func skipValue(decoder *json.Decoder, values *int) (json.Token, error) {
	for depth := 1; ; {
		token, err := decoder.Token()
		if err != nil {
			return nil, invalid("not valid JSON at byte %d", decoder.InputOffset())
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
			*values++
		case json.Delim('}'), json.Delim(']'):
			depth--
		default:
			*values++
		}
		if *values > protocol.MaxValues {
			return nil, invalid("the JSON has more than %d values", protocol.MaxValues)
		}
		if depth > protocol.MaxDepth {
			return nil, invalid("the JSON is nested more than %d deep", protocol.MaxDepth)
		}
		if depth == 1 {
			return token, nil
		}
	}
}
