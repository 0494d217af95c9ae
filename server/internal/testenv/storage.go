package testenv

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/carrel-dev/carrel/server/internal/store"
)

// Storage stands in for the socket proxy's part of the data folder. It has projects' folders, and no homes.
type Storage struct {
	// Broken makes a purge fail.
	Broken atomic.Bool
	dir    string
}

// New implements workspace.Storage.
func (s *Storage) New(project string) store.WorkspaceRef {
	return store.WorkspaceRef(filepath.Join(s.dir, project))
}

// List implements workspace.Storage.
func (s *Storage) List(context.Context) (projects []string, err error) {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		projects = append(projects, entry.Name())
	}
	return projects, err
}

// Delete implements workspace.Storage.
func (s *Storage) Delete(_ context.Context, project string) error {
	if s.Broken.Load() {
		return errors.New("the socket proxy is down")
	}
	return os.RemoveAll(s.New(project).Location())
}
