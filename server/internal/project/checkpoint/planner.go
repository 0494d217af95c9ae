package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"math"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

// planner computes, from stored trees, the tree that a restore should leave. In that tree a nil entry means that nothing is
// at the path, and a skipped entry means that whatever is there stays.
//
// Its methods return no errors. The first error is kept in err; after it every folder and file reads as empty, and the
// result must be discarded.
type planner struct {
	*database
	err     error
	skipped omissions
	git     []protocol.GitNote
	clashes []string
	// lacksGit says that a repository could not be restored.
	lacksGit bool
	// writeFirst holds, by path, the entries that must be on disk before anything else changes.
	writeFirst map[string]*entry
	// staleGitFiles lists the .git files of the submodules that could not be restored.
	staleGitFiles []string
}

func (p *planner) fail(err error) { p.err = cmp.Or(p.err, err) }

func (p *planner) list(e *entry) node {
	if p.err != nil {
		return node{}
	}
	n, err := p.node(e)
	p.fail(err)
	return n
}

// at returns the entry at a path under e. It caches the folders on the path, since many refs are looked up in the same few
// folders.
func (p *planner) at(e *entry, path string) *entry {
	for name := range strings.SplitSeq(path, "/") {
		n := p.list(e)
		if e.is(tree.Dir) && p.err == nil {
			p.nodeCache[e.ref] = n
		}
		e = n.find(name)
	}
	return e
}

// read returns a file's content. It returns nil if e is not a file, or is larger than limit.
func (p *planner) read(e *entry, limit int64) []byte {
	if p.err != nil || !e.is(tree.File) || e.bytes > limit {
		return nil
	}
	content, err := p.content(e)
	p.fail(err)
	return content
}

// newFile stores content. No checkpoint refers to it, so the next prune deletes it.
func (p *planner) newFile(mode uint32, content []byte) *entry {
	e := &entry{kind: tree.File, mode: mode, totals: totals{bytes: int64(len(content))}}
	for chunk := range slices.Chunk(content, chunkSize) {
		hash, err := p.put(chunk, math.MaxInt64)
		p.fail(cmp.Or(err, p.markGarbage()))
		e.ref += hash
	}
	return e
}

// newFolder returns the entry of a folder whose node exists only in memory.
func (p *planner) newFolder(n node) *entry {
	hash := sha256.Sum256(n.encode())
	p.nodeCache[string(hash[:])] = n
	return &entry{kind: tree.Dir, ref: string(hash[:]), totals: n.totals()}
}

// edit returns a copy of the folder e with some entries replaced. A nil value removes its entry.
func (p *planner) edit(e *entry, changes map[string]*entry) *entry {
	if len(changes) == 0 {
		return e
	}
	old := p.list(e)
	n := node{mode: old.mode}
	if !e.is(tree.Dir) {
		n.mode = 0o755
	}
	for _, inner := range old.entries {
		if _, changed := changes[inner.name]; !changed {
			n.entries = append(n.entries, inner)
		}
	}
	for name, inner := range changes {
		if inner != nil {
			n.entries = append(n.entries, *inner)
			n.entries[len(n.entries)-1].name = name
		}
	}
	if !e.is(tree.Dir) && len(n.entries) == 0 {
		return e
	}
	slices.SortFunc(n.entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
	return p.newFolder(n)
}

// editPaths is like edit, but its keys are paths under e. It creates the folders that lead to them.
func (p *planner) editPaths(e *entry, changes map[string]*entry) *entry {
	own, deeper := map[string]*entry{}, map[string]map[string]*entry{}
	for path, value := range changes {
		if name, rest, nested := strings.Cut(path, "/"); !nested {
			own[name] = value
		} else if deeper[name] == nil {
			deeper[name] = map[string]*entry{rest: value}
		} else {
			deeper[name][rest] = value
		}
	}
	n := p.list(e)
	for name, changes := range deeper {
		own[name] = p.editPaths(n.find(name), changes)
	}
	return p.edit(e, own)
}

func (p *planner) withMode(folder *entry, mode uint32) *entry {
	if n := p.list(folder); folder.is(tree.Dir) && n.mode != mode {
		return p.newFolder(node{mode, n.entries})
	}
	return folder
}

// useOld returns the checkpoint's entry, then. It reports each file that the checkpoint skipped there and that may have
// changed since.
func (p *planner) useOld(path string, now, then *entry) *entry {
	p.fail(p.eachSkipped(path, then, now, true, func(path string, then, now *entry) {
		if then.isExcluded() && now.isExcluded() {
			return
		}
		stamp := then.omission().stamp
		unchanged := stamp != 0 && now.is(tree.Skipped) && now.omission().stamp == stamp
		// A git object that still exists is unchanged, since its name is its content's hash.
		if !unchanged && (now == nil || !isObjectPath(path)) {
			p.skipped.add(path, then)
		}
	}))
	return then
}

// pickPaths returns the present tree, with the paths in the scope as they were in the checkpoint.
func (p *planner) pickPaths(path string, now, then *entry, within scope) *entry {
	if within == nil {
		return p.useOld(path, now, then)
	}
	current, wanted, changes := p.list(now), p.list(then), map[string]*entry{}
	for name, inner := range within {
		changes[name] = p.pickPaths(tree.Join(path, name), current.find(name), wanted.find(name), inner)
	}
	for _, names := range sqliteDatabases(current, wanted) {
		chosen := slices.ContainsFunc(names, within.has)
		for _, name := range names {
			if chosen && !within.has(name) {
				changes[name] = p.useOld(tree.Join(path, name), current.find(name), wanted.find(name))
			}
		}
	}
	// A branch or an index is of no use without its objects.
	needsObjects := func(e entry) bool { return within.has(e.name) && !slices.Contains(gitSettings, e.name) }
	if !within.has("objects") && p.isRepository(then) && slices.ContainsFunc(wanted.entries, needsObjects) {
		changes["objects"] = p.useOld(tree.Join(path, "objects"), current.find("objects"), wanted.find("objects"))
	}
	if now.is(tree.Dir) || !then.is(tree.Dir) {
		return p.edit(now, changes)
	}
	return p.edit(p.newFolder(node{mode: wanted.mode}), changes)
}
