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
	// What a command printed is used for commandLifetime. A file, and any
	// failure, stand for briefLifetime.
	commandLifetime = 5 * time.Minute
	briefLifetime   = 5 * time.Second
	// maxGiven bounds the values of a source that are still masked.
	maxGiven = 4
)

// Tidy drops a byte order mark and the space around a value, and refuses one
// that no header could carry. Its error holds nothing of the value.
func Tidy(value string) (string, error) {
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
	// given holds the latest values, and can be read during a fetch.
	given atomic.Pointer[[]string]
}

// FromEnv is a value that was read from the server's environment.
func FromEnv(value string) *Source {
	return &Source{kind: "env", fetch: func() (string, error) { return value, nil }}
}

// FromFile follows the content of a file.
func FromFile(path string) *Source {
	return &Source{kind: "file", lifetime: briefLifetime, fetch: func() (string, error) {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		content, err := io.ReadAll(io.LimitReader(file, 2*protocol.MaxSecret))
		return string(content), err
	}}
}

// FromCommand runs a command, with no shell, when the value is needed. What the
// command says of a failure is dropped, since that may hold the value.
func FromCommand(command func(context.Context) *exec.Cmd) *Source {
	return &Source{kind: "command", lifetime: commandLifetime, fetch: func() (string, error) {
		ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
		defer cancel()
		var out capped
		cmd := command(ctx)
		cmd.Stdout, cmd.WaitDelay = &out, time.Second
		if err := cmd.Run(); ctx.Err() != nil {
			return "", fmt.Errorf("its command did not end within %v", commandTimeout)
		} else if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return "", fmt.Errorf("its command failed: %w", err)
		}
		return out.kept.String(), nil
	}}
}

// capped keeps enough to tell that a value is too long.
type capped struct{ kept bytes.Buffer }

func (c *capped) Write(p []byte) (int, error) {
	c.kept.Write(p[:min(len(p), 2*protocol.MaxSecret-c.kept.Len())])
	return len(p), nil
}

// Value makes callers at the same time share one fetch.
func (s *Source) Value(now func() time.Time) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !now().Before(s.until) {
		if s.value, s.err = s.fetch(); s.err == nil {
			s.value, s.err = Tidy(s.value)
		}
		if given := s.Given(); s.err == nil && !slices.Contains(given, s.value) {
			s.given.Store(new(append([]string{s.value}, given[:min(len(given), maxGiven-1)]...)))
		}
		if s.until = now().Add(s.lifetime); s.err != nil {
			s.until = now().Add(briefLifetime)
		}
	}
	return s.value, s.err
}

// Given returns the latest values that Value gave, and fetches none.
func (s *Source) Given() []string {
	if given := s.given.Load(); given != nil {
		return *given
	}
	return nil
}
