package unixsock

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestADeepSocketWorksAndIsReplaced(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("deep", 50))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "link.sock")
	for range 2 {
		listener, err := Listen(path, 0o640)
		if err != nil {
			t.Fatal(err)
		}
		conn, err := Dial(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
		listener.Close()
		if info, err := os.Stat(path); err != nil || info.Mode() != os.ModeSocket|0o640 {
			t.Fatalf("got %v, %v", info, err)
		}
	}
}
