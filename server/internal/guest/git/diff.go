//go:build linux

package git

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

var absent = protocol.GitSide{Kind: protocol.SideAbsent}

// Diff returns the two sides of a change as they are stored: no filter or diff
// driver of the project's runs on them.
func (r *Repo) Diff(ctx context.Context, encoded, encodedFrom string, isStaged bool) (diff protocol.GitDiff, err error) {
	path, err := gitPath(encoded)
	from, fromErr := gitPath(cmp.Or(encodedFrom, encoded))
	if err := cmp.Or(err, fromErr); err != nil {
		return diff, err
	}
	err = r.runJob(ctx, r.readers, protocol.GitTimeout, func(j *job) error {
		indexed, err := j.inIndex(path)
		if err != nil {
			return err
		}
		if isStaged {
			diff.After = indexed
			diff.Before, err = j.inHead(from)
		} else {
			diff.Before = indexed
			diff.After, err = j.inProject(path)
		}
		return err
	})
	return diff, err
}

// head returns HEAD's commit, or "" where there is none.
func (j *job) head(options ...string) (string, error) {
	commit, err := j.line(append(options, "rev-parse", "--quiet", "--verify", "HEAD")...)
	if failed, ok := errors.AsType[*failure](err); ok && failed.status == 1 {
		return "", nil
	}
	return commit, err
}

func (j *job) inHead(path string) (protocol.GitSide, error) {
	commit, err := j.head()
	if commit == "" || err != nil {
		return absent, err
	}
	out, err := j.read("ls-tree", "-z", commit, "--", path)
	for _, entry := range entriesAt(out, path) {
		if mode, kind, object := entry[0], entry[1], entry[2]; kind != "tree" {
			return j.stored(mode, object)
		}
	}
	return absent, err
}

func (j *job) inIndex(path string) (protocol.GitSide, error) {
	const merged, ours = "0", "2"
	out, err := j.read("ls-files", "--stage", "-z", "--", path)
	for _, entry := range entriesAt(out, path) {
		if mode, object, stage := entry[0], entry[1], entry[2]; stage == merged || stage == ours {
			return j.stored(mode, object)
		}
	}
	return absent, err
}

// entriesAt returns the three fields of each line for path in a listing by git.
func entriesAt(listing []byte, path string) (entries [][]string) {
	for line := range strings.SplitSeq(string(listing), "\x00") {
		about, name, _ := strings.Cut(line, "\t")
		if fields := strings.Fields(about); name == path && len(fields) == 3 {
			entries = append(entries, fields)
		}
	}
	return entries
}

func (j *job) stored(mode, object string) (protocol.GitSide, error) {
	if mode == "160000" {
		return protocol.GitSide{Kind: protocol.SideRepository, Text: object}, nil
	}
	digits, err := j.line("cat-file", "-s", object)
	size, _ := strconv.ParseInt(digits, 10, 64)
	var content []byte
	if err == nil && size <= protocol.MaxDiffSide {
		content, err = j.read("cat-file", "blob", object)
	}
	if mode == "120000" {
		return protocol.SymlinkSide(string(content)), err
	}
	return protocol.FileSide(content, size, mode == "100755"), err
}

func (j *job) inProject(path string) (protocol.GitSide, error) {
	at, info, err := lstatAlong(j.root, path)
	switch {
	case err != nil || at != path:
		return absent, err
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := j.root.Readlink(path)
		return protocol.SymlinkSide(target), err
	case info.Mode().IsRegular():
		content, info, err := readRegular(j.root, path, protocol.MaxDiffSide)
		if err != nil {
			return absent, err
		}
		return protocol.FileSide(content, info.Size(), info.Mode()&0o100 != 0), nil
	}
	if _, err := j.root.Lstat(path + "/.git"); err != nil {
		return protocol.GitSide{Kind: protocol.SideOther}, nil
	}
	commit, err := j.head("-C", "./"+path)
	return protocol.GitSide{Kind: protocol.SideRepository, Text: commit}, err
}
