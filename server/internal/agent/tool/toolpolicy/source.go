package toolpolicy

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/config/yamlfile"
	"github.com/carrel-dev/carrel/server/internal/store"
)

// Source follows a policy's file.
type Source struct {
	File string
	// LastGood is a copy of the last content that could be read, which outlasts a restart.
	LastGood string
	// OnChange hears of each new content, and of what is wrong with it.
	OnChange func(content []byte, err error)

	mu      sync.Mutex
	content []byte
	policy  *Policy
	warning error
	// readFailure is why the file could not be read the last time, if so.
	readFailure string
}

// Read returns the content of a policy's file, which is empty if there is none.
func Read(file string) ([]byte, error) {
	content, err := yamlfile.Read(file, MaxSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

// Current reads the file, and returns the policy that is in force. With an error, that is an older one.
func (s *Source) Current() (*Policy, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	content, err := Read(s.File)
	first, readFailure := s.policy == nil, fmt.Sprint(err)
	if !first && readFailure == s.readFailure && bytes.Equal(content, s.content) {
		return s.policy, s.warning
	}
	s.content, s.readFailure = content, readFailure
	var next *Policy
	if err == nil {
		next, err = Parse(s.File, content)
	}
	switch {
	case err == nil:
		s.policy, s.warning = next, s.saveLastGood(content)
	case first:
		s.policy = &Policy{}
		if kept, err := Read(s.LastGood); err == nil {
			if old, err := Parse(s.LastGood, kept); err == nil {
				s.policy = old
			}
		}
		fallthrough
	default:
		s.warning = fmt.Errorf("the last good policy stays in force: %w", err)
	}
	if !first || len(content) > 0 || s.warning != nil {
		s.OnChange(content, s.warning)
	}
	return s.policy, s.warning
}

// saveLastGood leaves no older copy behind if it fails, since that may allow more.
func (s *Source) saveLastGood(content []byte) error {
	if len(content) > 0 && store.WriteFile(s.LastGood, content) == nil {
		return nil
	} else if err := os.Remove(s.LastGood); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the policy is in force, but a copy of an older one remains: %w", err)
	}
	return nil
}
