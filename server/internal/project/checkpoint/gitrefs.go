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

// What is read here of git's folder is in gitrepository-layout(5).
const (
	// maxRefFile bounds packed-refs, a reflog and the index of a pack. maxRef bounds a file of one line.
	maxRefFile = 64 << 20
	maxRef     = 4 << 10
	// maxRefs bounds those of a repository, and maxRefBytes what is read for them.
	maxRefs     = 200_000
	maxRefBytes = 256 << 20
	// lookUpCost is what it counts as to look one id up in one pack.
	lookUpCost = 16
	// maxList bounds two versions of a file that has one id or one path on each line.
	maxList = 8 << 20
	// alternates lists the repositories that lend their objects.
	alternates = "info/alternates"
)

// gitSettings are the parts of git's folder that need no objects.
var gitSettings = []string{"config", "description", "hooks", "info"}

// autostashes name the changes that git has put away until a rebase or a merge ends.
var autostashes = []string{"rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"}

var (
	objectID = regexp.MustCompile(`^[0-9a-f]{40}(?:[0-9a-f]{24})?$`)
	// objectPath matches a loose object, and each file of a pack.
	objectPath = regexp.MustCompile(`(?:^|/)objects/(?:[0-9a-f]{2}/[0-9a-f]{38,62}|pack/[a-z]+-[0-9a-f]{40,64}\.[a-z]+)$`)
)

func isObjectPath(path string) bool { return objectPath.MatchString(path) }

// isRepository reports whether git would take a folder for its own.
func (p *plan) isRepository(e *entry) bool {
	n := p.list(e)
	return n.find("HEAD") != nil && n.find("objects") != nil && n.find("refs").is(tree.Dir)
}

// refs are a repository's names for its commits.
type refs struct {
	// tips has an object's id, or "ref: " and another name, for each HEAD, ref and stash.
	tips map[string]string
	// unknown says that some could not be read.
	unknown bool
	bytes   int64
}

func (r *refs) text(p *plan, e *entry, most int64) string {
	if e == nil {
		return ""
	} else if r.bytes += e.bytes; !e.covered() || e.bytes > most || r.bytes > maxRefBytes || len(r.tips) > maxRefs {
		r.unknown = true
		return ""
	}
	return strings.TrimSpace(string(p.read(e, most)))
}

func (p *plan) refs(repository *entry) *refs {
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
	// All stashes but the newest have their only names in its log.
	for _, id := range parseReflog(r.text(p, p.at(repository, "logs/refs/stash"), maxRefFile)) {
		if id != r.tips["refs/stash"] && len(r.tips) <= maxRefs {
			r.tips["refs/stash@"+id] = id
		}
	}
	r.unknown = r.unknown || len(r.tips) > maxRefs
	return r
}

// ids returns the objects that are named.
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

// isPath reports whether a ref can be a file.
func isPath(name string) bool {
	return len(name) <= maxRef && strings.Count(name, "/") < 64 &&
		!slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return !tree.ValidName(part) })
}

// parseReflog returns each id that a ref was moved to.
func parseReflog(text string) (ids []string) {
	for line := range strings.Lines(text) {
		if fields := strings.SplitN(line, " ", 3); len(fields) == 3 && objectID.MatchString(fields[1]) && strings.Trim(fields[1], "0") != "" {
			ids = append(ids, fields[1])
		}
	}
	return ids
}

// missing returns those of some ids that a repository's objects do not have. What it cannot
// read, such as another repository that lends objects, is taken to have them all.
func (p *plan) missing(objects *entry, ids map[string]bool) map[string]bool {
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
	packs, unread := p.list(all.find("pack")), int64(maxRefBytes)
	for _, index := range packs.entries {
		if name, isIndex := strings.CutSuffix(index.name, ".idx"); !isIndex || packs.find(name+".pack") == nil || len(missing) == 0 {
			continue
		} else if unread -= index.bytes; !index.covered() || index.bytes > maxRefFile || unread < 0 {
			return map[string]bool{}
		}
		content := p.read(&index, maxRefFile)
		if unread -= int64(len(missing)) * lookUpCost; unread < 0 {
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

// packHas looks an id up in a pack's index of version 2, as gitformat-pack(5) has it.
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
