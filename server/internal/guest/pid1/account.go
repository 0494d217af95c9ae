//go:build linux

package pid1

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	accountName = "carrel"
	// The extrausers module skips an account whose group is below minGroup,
	// as macOS's is. The group in a passwd entry grants nothing here.
	minGroup = 500
	noGroup  = 65534
)

// account is the user that the sandbox runs as. ssh and git refuse a uid that has no name.
type account struct {
	uid, gid    int
	home, shell string
}

// register returns the user's name. If passwd or group in the folder etc lacks an entry, it writes
// the entry to the folder extra, where the default image looks next.
func (a account) register(etc, extra string) (string, error) {
	user, hasUser := nameIn(filepath.Join(etc, "passwd"), a.uid)
	_, hasGroup := nameIn(filepath.Join(etc, "group"), a.gid)
	if hasUser && hasGroup {
		return user, nil
	}
	var passwd, group []byte
	if !hasUser {
		gid := a.gid
		if gid < minGroup {
			gid = noGroup
		}
		user = accountName
		passwd = fmt.Appendf(nil, "%s:x:%d:%d::%s:%s\n", user, a.uid, gid, a.home, a.shell)
	}
	if !hasGroup {
		group = fmt.Appendf(nil, "%s:x:%d:\n", accountName, a.gid)
	}
	if err := os.MkdirAll(extra, 0o700); err != nil {
		return user, err
	}
	return user, errors.Join(
		os.WriteFile(filepath.Join(extra, "passwd"), passwd, 0o600),
		os.WriteFile(filepath.Join(extra, "group"), group, 0o600))
}

func nameIn(file string, id int) (string, bool) {
	text, _ := os.ReadFile(file)
	return findName(string(text), id)
}

// findName looks up an id in the format that passwd and group share: name:password:id:...
func findName(text string, id int) (string, bool) {
	for line := range strings.Lines(text) {
		if fields := strings.SplitN(line, ":", 4); len(fields) == 4 && fields[0] != "" && fields[2] == strconv.Itoa(id) {
			return fields[0], true
		}
	}
	return "", false
}
