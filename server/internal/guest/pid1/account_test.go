//go:build linux

package pid1

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestAccountIsWrittenOnlyWhereTheImageLacksIt(t *testing.T) {
	etc := t.TempDir()
	if err := errors.Join(
		os.WriteFile(filepath.Join(etc, "passwd"), []byte("node:x:1000:501::/home/node:/bin/sh\n"), 0o600),
		os.WriteFile(filepath.Join(etc, "group"), []byte("dialout:x:20:\nnode:x:1000:"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		uid, gid            int
		user, passwd, group string
	}{
		{1000, 1000, "node", "", ""},
		{1000, 1001, "node", "", "carrel:x:1001:\n"},
		{1001, 1001, "carrel", "carrel:x:1001:1001::/home/carrel:/bin/sh\n", "carrel:x:1001:\n"},
		{501, 20, "carrel", "carrel:x:501:65534::/home/carrel:/bin/sh\n", ""},
	} {
		extra := filepath.Join(t.TempDir(), "extra")
		user, err := account{c.uid, c.gid, "/home/carrel", "/bin/sh"}.register(etc, extra)
		passwd, _ := os.ReadFile(filepath.Join(extra, "passwd"))
		group, _ := os.ReadFile(filepath.Join(extra, "group"))
		if err != nil || user != c.user || string(passwd) != c.passwd || string(group) != c.group {
			t.Errorf("%d:%d gave %q, %q, %q, %v", c.uid, c.gid, user, passwd, group, err)
		}
	}
}

func FuzzFindName(f *testing.F) {
	f.Add("root:x:0:0::/root:/bin/sh\n:x:7:\nbroken", 7)
	f.Fuzz(func(t *testing.T, text string, id int) {
		name, found := findName(text+"\nlast:x:"+strconv.Itoa(id)+":\n", id)
		if !found || name == "" || strings.ContainsAny(name, ":\n") {
			t.Errorf("got %q, %v", name, found)
		}
	})
}
