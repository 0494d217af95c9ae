package setup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
)

// record is what one run leaves for the next. It holds no secret.
type record struct {
	Options Options `json:"options"`
	// Made has the digest of each file as setup wrote it, to detect the operator's edits.
	Made map[string]string `json:"made"`
}

// readRecord returns the defaults, and no Made, if setup has not run in dir.
func readRecord(dir string) (record, error) {
	r, path := record{Options: Defaults()}, filepath.Join(dir, recordFile)
	content, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return r, err
	}
	if err := json.Unmarshal(content, &r); err != nil {
		return r, fmt.Errorf("%s is damaged (%w): restore it, or remove it and give every flag again", path, err)
	}
	return r, nil
}

// overlay copies the options whose flags were given.
func (o *Options) overlay(from Options, given func(flag string) bool) error {
	var fields map[string]json.RawMessage
	if err := convert(from, &fields); err != nil {
		return err
	}
	maps.DeleteFunc(fields, func(flag string, _ json.RawMessage) bool { return !given(flag) })
	return convert(fields, o)
}

func convert(from, to any) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, to)
}
