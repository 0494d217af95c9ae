package store

import (
	"encoding/json"
	"fmt"
	"os"
)

// ReadVersioned reads a JSON file that has a "version" key, and refuses a version above newest. It reports the
// file as damaged unless valid accepts the decoded value.
func ReadVersioned[T any](path string, newest int, valid func(T) bool) (T, error) {
	var value, none T
	data, err := os.ReadFile(path)
	if err != nil {
		return none, err
	}
	var head struct {
		Version int `json:"version"`
	}
	switch err := json.Unmarshal(data, &head); {
	case head.Version > newest:
		return none, fmt.Errorf("%s is from a newer Carrel (format %d; this one reads up to %d): upgrade Carrel",
			path, head.Version, newest)
	case err != nil || head.Version < 1 || json.Unmarshal(data, &value) != nil || !valid(value):
		return none, fmt.Errorf("%s is damaged: restore it from a backup", path)
	}
	return value, nil
}
