//go:build linux

package snapshot

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/base/gitindex"
	"github.com/carrel-dev/carrel/server/internal/guest/files/ignore"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/tree"
)

// cover decides what a checkpoint leaves out, and what gives way when room is short.
type cover struct {
	dir                  string
	rebuildable, exclude *ignore.Rules
	include              pathSet
	// unread is how many more bytes of git's indexes may be held.
	unread int
}

func newCover(dir string, request *link.ScanTree, include []string) *cover {
	rules := func(patterns []string) *ignore.Rules {
		return new(ignore.Rules).With(0, []byte(strings.Join(patterns, "\n")))
	}
	slices.Sort(include)
	return &cover{dir: dir, rebuildable: rules(request.Rebuildable), exclude: rules(request.Exclude), include: include, unread: tree.MaxListed}
}

// standing is what is known of an entry, and handed down to all that is in it.
type standing struct {
	rules *ignore.Rules
	// tracks is nil outside a repository. For a folder it asks about all under it.
	tracks                                func(path string) bool
	inGit, ignored, rebuildable, excluded bool
	rank                                  tree.Rank
}

// enter adds what a folder's own .git and .gitignore say. A repository within another starts afresh.
func (c *cover) enter(s standing, path string, depth int, names []string) standing {
	if s.inGit || s.excluded {
		return s
	}
	if _, found := slices.BinarySearch(names, ".git"); found {
		gitDir := c.gitDir(path)
		tracked := sync.OnceValue(func() pathSet { return c.tracked(gitDir) })
		s = standing{
			rules:  new(ignore.Rules).With(depth, c.read(filepath.Join(gitDir, "info/exclude"), ignore.MaxSize)),
			tracks: func(inner string) bool { return tracked().touches(strings.TrimPrefix(inner[len(path):], "/")) },
		}
	}
	if _, found := slices.BinarySearch(names, ".gitignore"); found && !s.ignored {
		s.rules = s.rules.With(depth, c.read(tree.Join(path, ".gitignore"), ignore.MaxSize))
	}
	return s
}

// judge is for the last name of trail, which is in the folder at path.
func (c *cover) judge(above standing, path string, trail []string, isFolder bool) (s standing, covered bool) {
	name := trail[len(trail)-1]
	// A branch may have the name of something that is excluded.
	if above.inGit || name == ".git" && !above.excluded {
		return standing{inGit: true}, true
	}
	s = above
	excluded, decided := c.exclude.Decide(trail, isFolder)
	s.excluded = above.excluded || excluded
	s.ignored = above.ignored || above.rules.Match(trail, isFolder)
	s.rebuildable = !decided && (above.rebuildable || c.rebuildable.Match(trail, isFolder) && (s.tracks != nil || c.isBuilt(path, name)))
	if !s.excluded && !s.ignored && !s.rebuildable {
		s.rank = tree.Source
		return s, true
	}
	path = tree.Join(path, name)
	tracked := s.tracks != nil && s.tracks(path)
	switch {
	case tracked:
		s.rank = tree.Source
	case isFolder || above.ignored || s.rebuildable:
		s.rank = tree.Output
	default:
		s.rank = tree.Ignored
	}
	leftOut := s.excluded || s.rebuildable && !tracked && (s.ignored || s.tracks == nil)
	return s, !leftOut || c.include.touches(path)
}

// signs show that a folder with an everyday name is a tool's, where there is no git to ask.
var signs = map[string][]string{
	"target": {"target/CACHEDIR.TAG", "Cargo.toml", "pom.xml", "build.sbt", "project.clj"},
	"venv":   {"venv/pyvenv.cfg"},
}

func (c *cover) isBuilt(path, name string) bool {
	return signs[name] == nil || slices.ContainsFunc(signs[name], func(sign string) bool {
		_, err := os.Lstat(filepath.Join(c.dir, path, sign))
		return err == nil
	})
}

// gitDir follows the .git file of a submodule or a worktree.
func (c *cover) gitDir(path string) string {
	own := tree.Join(path, ".git")
	target, isLink := strings.CutPrefix(strings.TrimSpace(string(c.read(own, unix.PathMax))), "gitdir: ")
	if !isLink {
		return own
	} else if inside, absolute := strings.CutPrefix(target, c.dir+"/"); absolute {
		return inside
	}
	return filepath.Join(path, target)
}

// tracked lists what is in a repository's index, and in the shared parts of a split one.
func (c *cover) tracked(gitDir string) (paths pathSet) {
	hashSize := gitindex.HashSize(c.read(filepath.Join(gitDir, "config"), ignore.MaxSize))
	indexes := []string{"index"}
	if folder, err := c.open(gitDir); err == nil {
		names, _ := folder.Readdirnames(tree.MaxBatch)
		indexes = append(indexes, slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "sharedindex.") })...)
		_ = folder.Close()
	}
	for _, name := range indexes {
		index, err := c.open(filepath.Join(gitDir, name))
		if err != nil {
			continue
		}
		for e := range gitindex.Entries(index, hashSize) {
			if c.unread -= len(e.Path) + tree.Overhead; c.unread < 0 {
				break
			}
			paths = append(paths, e.Path)
		}
		_ = index.Close()
	}
	slices.Sort(paths)
	return paths
}

// open stays within the project, and waits on no pipe.
func (c *cover) open(path string) (*os.File, error) {
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if info, err := root.Stat(path); err != nil || !info.Mode().IsRegular() && !info.IsDir() {
		return nil, os.ErrNotExist
	}
	return root.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// read returns the start of a file, or nil if it cannot be read.
func (c *cover) read(path string, most int64) []byte {
	file, err := c.open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, most))
	return content
}

// pathSet is in order.
type pathSet []string

// touches reports whether it has a path, or one under that.
func (set pathSet) touches(path string) bool {
	if _, found := slices.BinarySearch(set, path); found || len(set) == 0 {
		return found
	}
	at, _ := slices.BinarySearch(set, path+"/")
	return at < len(set) && strings.HasPrefix(set[at], path+"/")
}
