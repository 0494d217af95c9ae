package checkpoint

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
)

// The layout of a git folder is described in gitrepository-layout(5).
const (
	// maxRefFile bounds packed-refs, a reflog and the index of a pack. maxRef bounds a file of one line.
	maxRefFile = 64 << 20
	maxRef     = 4 << 10
	// maxRefs bounds a repository's refs, and maxRefBytes bounds the bytes read to find them.
	maxRefs     = 200_000
	maxRefBytes = 256 << 20
	// lookUpCost is how many bytes of maxRefBytes it costs to look up one id in one pack.
	lookUpCost = 16
	// maxList bounds the total size of two versions of a file that lists one id or path on each line.
	maxList = 8 << 20
	// alternates is the file that lists other repositories whose objects this repository uses.
	alternates = "info/alternates"
)

// gitSettings are the parts of git's folder that need no objects.
var gitSettings = []string{"config", "description", "hooks", "info"}

// autostashes are the files that name the changes which git has stashed until a rebase or a merge ends.
var autostashes = []string{"rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"}

var (
	objectID = regexp.MustCompile(`^[0-9a-f]{40}(?:[0-9a-f]{24})?$`)
	// objectPath matches a loose object, and each file of a pack.
	objectPath = regexp.MustCompile(`(?:^|/)objects/(?:[0-9a-f]{2}/[0-9a-f]{38,62}|pack/[a-z]+-[0-9a-f]{40,64}\.[a-z]+)$`)
)

func isObjectPath(path string) bool { return objectPath.MatchString(path) }

// isRepository reports whether git would recognize a folder as a git folder.
func (p *planner) isRepository(e *entry) bool {
	n := p.list(e)
	return n.find("HEAD") != nil && n.find("objects") != nil && n.find("refs").is(tree.Dir)
}

// refs are a repository's names for its commits.
type refs struct {
	// tips maps each HEAD, ref and stash to an object id, or to "ref: " and another name.
	tips map[string]string
	// unknown says that some refs could not be read.
	unknown bool
	// bytes counts what has been read, for maxRefBytes.
	bytes int64
}

func (r *refs) text(p *planner, e *entry, limit int64) string {
	if e == nil {
		return ""
	}
	r.bytes += e.bytes
	if !e.isStored() || e.bytes > limit || r.bytes > maxRefBytes || len(r.tips) > maxRefs {
		r.unknown = true
		return ""
	}
	return strings.TrimSpace(string(p.read(e, limit)))
}

func (p *planner) refs(repository *entry) *refs {
	r := &refs{unknown: p.at(repository, "reftable") != nil}
	r.tips = parsePackedRefs(r.text(p, p.at(repository, "packed-refs"), maxRefFile))
	var walk func(name string, e *entry)
	walk = func(name string, e *entry) {
		for _, inner := range p.list(e).entries {
			walk(name+"/"+inner.name, &inner)
		}
		if e != nil && e.kind != tree.Dir && !strings.HasSuffix(name, ".lock") {
			r.tips[name] = r.text(p, e, maxRef)
		}
	}
	for _, name := range append([]string{"HEAD", "refs"}, autostashes...) {
		walk(name, p.at(repository, name))
	}
	for _, worktree := range p.list(p.at(repository, "worktrees")).entries {
		walk("worktrees/"+worktree.name+"/HEAD", p.at(&worktree, "HEAD"))
	}
	// Only the newest stash has a ref. The others are named only in its reflog.
	for _, id := range parseReflog(r.text(p, p.at(repository, "logs/refs/stash"), maxRefFile)) {
		if id != r.tips["refs/stash"] && len(r.tips) <= maxRefs {
			r.tips["refs/stash@"+id] = id
		}
	}
	r.unknown = r.unknown || len(r.tips) > maxRefs
	return r
}

// ids returns the ids of the objects that the refs point to.
func (r *refs) ids() map[string]bool {
	ids := map[string]bool{}
	for _, tip := range r.tips {
		if objectID.MatchString(tip) {
			ids[tip] = true
		}
	}
	return ids
}

func parsePackedRefs(text string) map[string]string {
	tips := map[string]string{}
	for line := range strings.Lines(text) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if len(tips) <= maxRefs && objectID.MatchString(id) && strings.HasPrefix(name, "refs/") && isPath(name) {
			tips[name] = id
		}
	}
	return tips
}

// isPath reports whether a ref's name is usable as a file's path.
func isPath(name string) bool {
	return len(name) <= maxRef && strings.Count(name, "/") < 64 &&
		!slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return !tree.ValidName(part) })
}

// parseReflog returns each id that a ref was moved to.
func parseReflog(text string) (ids []string) {
	for line := range strings.Lines(text) {
		fields := strings.SplitN(line, " ", 3)
		if len(fields) == 3 && objectID.MatchString(fields[1]) && strings.Trim(fields[1], "0") != "" {
			ids = append(ids, fields[1])
		}
	}
	return ids
}

// missing returns the ids that are not in a repository's objects folder. If some objects cannot be read, such as those of an
// alternate, it assumes that none is missing.
func (p *planner) missing(objects *entry, ids map[string]bool) map[string]bool {
	missing, all := map[string]bool{}, p.list(objects)
	if !objects.is(tree.Dir) && objects != nil || p.at(objects, alternates) != nil {
		return missing
	}
	folders := map[string]node{}
	for id := range ids {
		if _, listed := folders[id[:2]]; !listed {
			folders[id[:2]] = p.list(all.find(id[:2]))
		}
		if loose := folders[id[:2]].find(id[2:]); loose == nil || loose.kind == tree.File && loose.bytes == 0 {
			missing[id] = true
		}
	}
	packs, budget := p.list(all.find("pack")), int64(maxRefBytes)
	for _, index := range packs.entries {
		name, isIndex := strings.CutSuffix(index.name, ".idx")
		if !isIndex || packs.find(name+".pack") == nil || len(missing) == 0 {
			continue
		}
		budget -= index.bytes
		if !index.isStored() || index.bytes > maxRefFile || budget < 0 {
			return map[string]bool{}
		}
		content := p.read(&index, maxRefFile)
		budget -= int64(len(missing)) * lookUpCost
		if budget < 0 {
			return map[string]bool{}
		}
		for id := range missing {
			if packHas(content, id) {
				delete(missing, id)
			}
		}
	}
	return missing
}

// packHas reports whether a version 2 pack index has an id. The format is described in gitformat-pack(5).
func packHas(index []byte, id string) bool {
	const header, names = 8, 8 + 256*4
	raw, _ := hex.DecodeString(id)
	if len(index) < names || len(raw) == 0 {
		return false
	}
	upTo := func(first int) int {
		if first < 0 {
			return 0
		}
		return min(int(binary.BigEndian.Uint32(index[header+first*4:])), (len(index)-names)/len(raw))
	}
	start := upTo(int(raw[0]) - 1)
	_, found := sort.Find(upTo(int(raw[0]))-start, func(i int) int {
		return bytes.Compare(raw, index[names+(start+i)*len(raw):][:len(raw)])
	})
	return found
}
