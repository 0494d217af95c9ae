package store

import (
	"os"
	"path/filepath"
	"testing"
)

func TestWriteFileReplacesWhatACrashLeft(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "keys.json")
	check(t, os.WriteFile(path+".next", []byte("half written"), 0o644))
	check(t, WriteFile(path, []byte("whole")))
	got, _ := os.ReadFile(path)
	if entries, err := os.ReadDir(dir); string(got) != "whole" || len(entries) != 1 {
		t.Errorf("got %q among %v, %v", got, entries, err)
	}
}
