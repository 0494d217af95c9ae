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

// Source reloads a policy whenever its file changes.
type Source struct {
	File string
	// LastGood is the path of a copy of the last valid policy. After a restart, the copy replaces a file that is invalid.
	LastGood string
	// OnChange is called with each new content of the file, and with its error if it is invalid.
	OnChange func(content []byte, err error)

	mu      sync.Mutex
	content []byte
	policy  *Policy
	warning error
	// readFailure is the text of the last read's error, which is compared to notice a change.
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

// Current reads the file and returns the policy in force. If the file is invalid, it returns the last good policy and an error.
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
	if err == nil {
		s.policy, s.warning = next, s.saveLastGood(content)
	} else {
		if first {
			s.policy = s.loadLastGood()
		}
		s.warning = fmt.Errorf("the last good policy stays in force: %w", err)
	}
	if !first || len(content) > 0 || s.warning != nil {
		s.OnChange(content, s.warning)
	}
	return s.policy, s.warning
}

// loadLastGood returns a policy that denies everything if there is no usable copy.
func (s *Source) loadLastGood() *Policy {
	if content, err := Read(s.LastGood); err == nil {
		if policy, err := Parse(s.LastGood, content); err == nil {
			return policy
		}
	}
	return &Policy{}
}

// saveLastGood removes the older copy if it cannot save the new copy, because the older policy may allow more.
func (s *Source) saveLastGood(content []byte) error {
	if len(content) > 0 && store.WriteFile(s.LastGood, content) == nil {
		return nil
	}
	if err := os.Remove(s.LastGood); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the policy is in force, but a copy of an older one remains: %w", err)
	}
	return nil
}
