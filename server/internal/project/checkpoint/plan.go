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

// plan makes up the tree that a restore should leave, from stored ones. A nil entry stands for
// nothing at that path, and a skipped one for whatever is there. After the first error all
// folders and files read as empty, and the result is of no use.
type plan struct {
	*database
	err     error
	skipped omissions
	git     []protocol.GitNote
	clashes []string
	// lacksGit says that a repository could not be restored.
	lacksGit bool
	// ahead has, by path, what must be on the disk before anything else changes.
	ahead map[string]*entry
	// unlinked are the .git files of the submodules that could not be restored.
	unlinked []string
}

func (p *plan) fail(err error) { p.err = cmp.Or(p.err, err) }

func (p *plan) list(e *entry) node {
	if p.err != nil {
		return node{}
	}
	n, err := p.node(e)
	p.fail(err)
	return n
}

// at returns what is at a path under e. It holds the folders on the way, since each of many refs is looked up in the same few.
func (p *plan) at(e *entry, path string) *entry {
	for name := range strings.SplitSeq(path, "/") {
		n := p.list(e)
		if e.is(tree.Dir) && p.err == nil {
			p.held[e.ref] = n
		}
		e = n.find(name)
	}
	return e
}

// read is empty for anything but a file of at most so many bytes.
func (p *plan) read(e *entry, most int64) []byte {
	if p.err != nil || !e.is(tree.File) || e.bytes > most {
		return nil
	}
	content, err := p.content(e)
	p.fail(err)
	return content
}

// newFile stores content until the next tidying.
func (p *plan) newFile(mode uint32, content []byte) *entry {
	e := &entry{kind: tree.File, mode: mode, totals: totals{bytes: int64(len(content))}}
	for chunk := range slices.Chunk(content, chunkSize) {
		hash, err := p.put(chunk, math.MaxInt64)
		p.fail(cmp.Or(err, p.markUntidy()))
		e.ref += hash
	}
	return e
}

// newFolder is held in memory only.
func (p *plan) newFolder(n node) *entry {
	hash := sha256.Sum256(n.encode())
	p.held[string(hash[:])] = n
	return &entry{kind: tree.Dir, ref: string(hash[:]), totals: n.totals()}
}

// edit returns a folder like e, but for the given entries. A nil one is removed.
func (p *plan) edit(e *entry, changes map[string]*entry) *entry {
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

// with is edit, for paths under e. It makes the folders that lead to them.
func (p *plan) with(e *entry, changes map[string]*entry) *entry {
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
		own[name] = p.with(n.find(name), changes)
	}
	return p.edit(e, own)
}

func (p *plan) withMode(folder *entry, mode uint32) *entry {
	if n := p.list(folder); folder.is(tree.Dir) && n.mode != mode {
		return p.newFolder(node{mode, n.entries})
	}
	return folder
}

// take returns then, and notes what that lacks of what may have changed since.
func (p *plan) take(path string, now, then *entry) *entry {
	p.fail(p.eachSkipped(path, then, now, true, func(path string, then, now *entry) {
		if then.isExcluded() && now.isExcluded() {
			return
		}
		stamp := then.omission().stamp
		unchanged := stamp != 0 && now.is(tree.Skipped) && now.omission().stamp == stamp
		// Git names its objects by their content.
		if !unchanged && (now == nil || !isObjectPath(path)) {
			p.skipped.add(path, then)
		}
	}))
	return then
}

// pick returns now, with the part that is meant as it was then.
func (p *plan) pick(path string, now, then *entry, within scope) *entry {
	if within == nil {
		return p.take(path, now, then)
	}
	current, wanted, changes := p.list(now), p.list(then), map[string]*entry{}
	for name, inner := range within {
		changes[name] = p.pick(tree.Join(path, name), current.find(name), wanted.find(name), inner)
	}
	for _, names := range databases(current, wanted) {
		chosen := slices.ContainsFunc(names, within.has)
		for _, name := range names {
			if chosen && !within.has(name) {
				changes[name] = p.take(tree.Join(path, name), current.find(name), wanted.find(name))
			}
		}
	}
	// A branch or an index is of no use without its objects.
	needsObjects := func(e entry) bool { return within.has(e.name) && !slices.Contains(gitSettings, e.name) }
	if !within.has("objects") && p.isRepository(then) && slices.ContainsFunc(wanted.entries, needsObjects) {
		changes["objects"] = p.take(tree.Join(path, "objects"), current.find("objects"), wanted.find("objects"))
	}
	if now.is(tree.Dir) || !then.is(tree.Dir) {
		return p.edit(now, changes)
	}
	return p.edit(p.newFolder(node{mode: wanted.mode}), changes)
}
