package secret

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	commandTimeout = time.Minute
	// A command's output is cached for commandLifetime. A file's content, and any failure, are cached for
	// shortLifetime.
	commandLifetime = 5 * time.Minute
	shortLifetime   = 5 * time.Second
	// maxRecentValues is how many of a source's latest values are still masked.
	maxRecentValues = 4
)

// CleanValue removes a byte order mark and surrounding space from a value, and refuses a value that a header cannot
// carry. Its error never quotes the value.
func CleanValue(value string) (string, error) {
	value = strings.TrimSpace(strings.TrimPrefix(value, "\ufeff"))
	switch {
	case value == "":
		return "", errors.New("the value is empty")
	case len(value) > protocol.MaxSecret:
		return "", fmt.Errorf("the value is over the limit of %d bytes", protocol.MaxSecret)
	case !utf8.ValidString(value) || !protocol.Printable(value):
		return "", errors.New("the value must be one line of UTF-8 text, since it is sent in a header")
	}
	return value, nil
}

// Source gives the value of one of the operator's secrets.
type Source struct {
	kind     string
	fetch    func() (string, error)
	lifetime time.Duration

	mu    sync.Mutex
	value string
	err   error
	until time.Time
	// recent holds the latest values. It can be read without mu, and so during a fetch.
	recent atomic.Pointer[[]string]
}

// FromEnv returns a Source for a value that was read from the server's environment.
func FromEnv(value string) *Source {
	return &Source{kind: "env", fetch: func() (string, error) { return value, nil }}
}

// FromFile returns a Source that reads a file, and picks up changes to it.
func FromFile(path string) *Source {
	return &Source{kind: "file", lifetime: shortLifetime, fetch: func() (string, error) {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		content, err := io.ReadAll(io.LimitReader(file, 2*protocol.MaxSecret))
		return string(content), err
	}}
}

// FromCommand returns a Source that runs a command, with no shell, when the value is needed. The command's
// standard error is discarded, because it may contain the value.
func FromCommand(command func(context.Context) *exec.Cmd) *Source {
	return &Source{kind: "command", lifetime: commandLifetime, fetch: func() (string, error) {
		ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
		defer cancel()
		var out cappedBuffer
		cmd := command(ctx)
		cmd.Stdout, cmd.WaitDelay = &out, time.Second
		err := cmd.Run()
		if ctx.Err() != nil {
			return "", fmt.Errorf("its command did not end within %v", commandTimeout)
		}
		if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return "", fmt.Errorf("its command failed: %w", err)
		}
		return out.kept.String(), nil
	}}
}

// cappedBuffer keeps only enough output to show that a value is too long.
type cappedBuffer struct{ kept bytes.Buffer }

func (c *cappedBuffer) Write(p []byte) (int, error) {
	c.kept.Write(p[:min(len(p), 2*protocol.MaxSecret-c.kept.Len())])
	return len(p), nil
}

// Value returns the cached value, or fetches it. Concurrent callers share one fetch.
func (s *Source) Value(now func() time.Time) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !now().Before(s.until) {
		s.value, s.err = s.fetch()
		if s.err == nil {
			s.value, s.err = CleanValue(s.value)
		}
		if recent := s.RecentValues(); s.err == nil && !slices.Contains(recent, s.value) {
			s.recent.Store(new(append([]string{s.value}, recent[:min(len(recent), maxRecentValues-1)]...)))
		}
		s.until = now().Add(s.lifetime)
		if s.err != nil {
			s.until = now().Add(shortLifetime)
		}
	}
	return s.value, s.err
}

// RecentValues returns the latest values that Value returned. It never fetches.
func (s *Source) RecentValues() []string {
	if recent := s.recent.Load(); recent != nil {
		return *recent
	}
	return nil
}
