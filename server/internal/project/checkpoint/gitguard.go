package checkpoint

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// keptRefs holds the commits that a restore would otherwise leave with no name.
	keptRefs = "refs/carrel/kept/"
	// salvageSuffix follows the name of git's folder, for a part of one that is gone.
	salvageSuffix = ".incomplete"
)

var submoduleFolder = regexp.MustCompile(`(?m)^\s*worktree = (\.\./.{1,1000})$`)

// guardAll changes the tree that is wanted so that it breaks no repository, loses no commit, and harms no worktree outside.
func (p *plan) guardAll(now, wanted *entry) *entry {
	wanted = p.guard("", now, wanted)
	// A link to a submodule's repository that is not there would stop git in the one around it.
	links := map[string]*entry{}
	for _, link := range p.unlinked {
		if p.at(wanted, link).is(tree.File) {
			links[link] = nil
		}
	}
	return p.with(wanted, links)
}

func (p *plan) guard(at string, now, wanted *entry) *entry {
	if now.same(wanted) || wanted.is(tree.Skipped) || !now.is(tree.Dir) && !wanted.is(tree.Dir) {
		return wanted
	} else if p.isRepository(wanted) {
		wanted = p.guardRepository(at, now, wanted)
	}
	changes, inGit := map[string]*entry{}, p.isRepository(wanted)
	current, goal := p.list(now), p.list(wanted)
	for a, b := range pairs(current, goal) {
		if !a.is(tree.Dir) && !b.is(tree.Dir) || a.same(b) || inGit && !slices.Contains([]string{"modules", "worktrees"}, nameOf(a, b)) {
			continue
		}
		name := nameOf(a, b)
		if changes[name] != nil {
			continue
		}
		inner, guarded := tree.Join(at, name), b
		if !p.isRepository(a) || p.isRepository(b) || b.is(tree.Skipped) {
			guarded = p.guard(inner, a, b)
		} else if p.mustStay(inner, a, wanted) {
			guarded = a
		}
		if !guarded.same(b) {
			changes[name] = guarded
		}
		if p.isRepository(b) && !p.isRepository(guarded) && p.at(wanted, name+salvageSuffix) == nil {
			changes[name+salvageSuffix] = b
			if folder := submoduleFolder.FindSubmatch(p.read(p.at(b, "config"), maxList)); folder != nil {
				p.unlinked = append(p.unlinked, path.Join(inner, string(folder[1]), ".git"))
			}
		}
	}
	if len(changes) > 0 && wanted != nil && wanted.kind != tree.Dir {
		p.lacksGit = true // A repository stays in the folder, so the file cannot take its place.
		return now
	} else if wanted == nil || wanted.kind == tree.Dir {
		p.guardDatabases(at, current, goal, changes)
	}
	return p.edit(wanted, changes)
}

// mustStay is for a repository that the checkpoint does not have. One goes only with its
// working folder, as a clone does, and if the undo can bring all of it back.
func (p *plan) mustStay(at string, repository, wantedParent *entry) bool {
	refs := p.refs(repository)
	if len(refs.ids()) == 0 && !refs.unknown && repository.skipped == 0 {
		return false
	}
	stays := repository.skipped > 0 || len(p.outsideWorktrees(at, repository)) > 0 ||
		path.Base(at) == ".git" && wantedParent.is(tree.Dir) || strings.Contains("/"+at, "/.git/")
	if stays {
		p.note(protocol.GitNote{Kind: protocol.GitNewer, Repository: at})
	} else {
		p.note(protocol.GitNote{Kind: protocol.GitRemoved, Repository: at})
	}
	return stays
}

// guardRepository returns now if the one that is wanted would be broken.
func (p *plan) guardRepository(at string, now, wanted *entry) *entry {
	if p.isRepository(now) && p.sameHistory(now, wanted) {
		return wanted
	}
	nowRefs, wantedRefs := p.refs(now), p.refs(wanted)
	changes := map[string]*entry{
		"objects":     p.union("objects", p.at(now, "objects"), p.at(wanted, "objects"), isObjectPath),
		"lfs/objects": p.union("", p.at(now, "lfs/objects"), p.at(wanted, "lfs/objects"), func(string) bool { return true }),
	}
	// Objects that another repository lends stay too.
	if lenders := p.at(now, "objects/"+alternates); lenders != nil && changes["objects"].is(tree.Dir) {
		changes["objects"] = p.with(changes["objects"], map[string]*entry{alternates: p.joinLists(lenders, p.at(wanted, "objects/"+alternates))})
	}
	if nowRefs.unknown && p.isRepository(now) || p.wouldBreak(now, wanted, changes["objects"], wantedRefs) {
		note := protocol.GitNote{Kind: protocol.GitLacking, Repository: at}
		if p.lacksGit = true; !p.isRepository(now) {
			note.KeptAs = protocol.EncodePath(at + salvageSuffix)
		}
		p.note(note)
		return now
	}
	p.dropLocks("", wanted, changes)
	outside := p.outsideWorktrees(at, now)
	for _, name := range slices.Sorted(maps.Keys(outside)) {
		head := "worktrees/" + name + "/HEAD"
		changes["worktrees/"+name], wantedRefs.tips[head] = outside[name], nowRefs.tips[head]
		// A rebase leaves its branch until it ends, and must then find it unmoved.
		for _, file := range []string{"HEAD", "rebase-merge/head-name", "rebase-apply/head-name"} {
			branch, _ := strings.CutPrefix(strings.TrimSpace(string(p.read(p.at(outside[name], file), maxRef))), "ref: ")
			if tip := nowRefs.tips[branch]; strings.HasPrefix(branch, "refs/") && objectID.MatchString(tip) && tip != wantedRefs.tips[branch] {
				changes[branch], changes["logs/"+branch] = p.newFile(0o644, []byte(tip+"\n")), p.at(now, "logs/"+branch)
				wantedRefs.tips[branch] = tip
				p.note(protocol.GitNote{Kind: protocol.GitCheckedOut, Repository: at, Ref: branch})
			}
		}
	}
	kept := p.keepCommits(at, wanted, changes["objects"], nowRefs, wantedRefs)
	maps.Copy(changes, kept)
	if len(kept)+len(outside) > 0 {
		// The history of what stays may end where a later fetch stopped.
		changes["shallow"] = p.joinLists(p.at(now, "shallow"), p.at(wanted, "shallow"))
	}
	if p.isRepository(now) {
		p.ahead[tree.Join(at, "objects")] = p.union("objects", changes["objects"], p.at(now, "objects"), isObjectPath)
		for name, ref := range kept {
			p.ahead[tree.Join(at, name)] = ref
		}
	}
	return p.with(wanted, changes)
}

// sameHistory reports whether two repositories differ only in their settings.
func (p *plan) sameHistory(now, wanted *entry) bool {
	for a, b := range pairs(p.list(now), p.list(wanted)) {
		if !a.same(b) && !slices.Contains(gitSettings, nameOf(a, b)) {
			return false
		}
	}
	return true
}

// union returns what is wanted, with all that is there now and that keep holds for.
func (p *plan) union(at string, now, wanted *entry, keep func(path string) bool) *entry {
	switch {
	case now == nil, now.same(wanted):
		return wanted
	case now.is(tree.Skipped) && (keep(at) || wanted.is(tree.Dir)), wanted == nil && !now.is(tree.Dir) && keep(at):
		return now
	case !now.is(tree.Dir) || wanted != nil && wanted.kind != tree.Dir:
		return wanted
	}
	changes := map[string]*entry{}
	for a, b := range pairs(p.list(now), p.list(wanted)) {
		if merged := p.union(tree.Join(at, nameOf(a, b)), a, b, keep); !merged.same(b) {
			changes[nameOf(a, b)] = merged
		}
	}
	if wanted == nil {
		return p.withMode(p.edit(nil, changes), p.list(now).mode)
	}
	return p.edit(wanted, changes)
}

// wouldBreak reports whether the checkpoint lacks a part of a repository that is not still there, or caught it in mid-change.
func (p *plan) wouldBreak(now, wanted, objects *entry, wantedRefs *refs) (broken bool) {
	p.fail(p.eachSkipped("", wanted, now, false, func(at string, e, now *entry) {
		first, _, _ := strings.Cut(at, "/")
		leftover := first == "objects" && strings.HasPrefix(path.Base(at), "tmp_")
		optional := !e.omission().reason.IsLoss() || leftover || first == "lfs" || first == "modules" || slices.Contains(gitSettings, first)
		broken = broken || !optional && (now == nil || !isObjectPath(at))
	}))
	missing := p.missing(objects, wantedRefs.ids())
	if head := wantedRefs.tips["HEAD"]; !p.isRepository(now) {
		return broken || missing[head] || missing[wantedRefs.tips[strings.TrimPrefix(head, "ref: ")]]
	}
	// One that is no better now has nothing to lose.
	return broken || len(missing) > 0 && len(p.missing(p.at(now, "objects"), p.refs(now).ids())) == 0
}

// dropLocks leaves out those of a git that was at work. They would stop every later one.
func (p *plan) dropLocks(at string, e *entry, changes map[string]*entry) {
	for _, inner := range p.list(e).entries {
		if name := tree.Join(at, inner.name); inner.kind == tree.File && strings.HasSuffix(name, ".lock") {
			changes[name] = nil
		} else if name == "refs" || at != "" {
			p.dropLocks(name, &inner, changes)
		}
	}
}

// outsideWorktrees returns, by name, git's records of those that are not in the sandbox.
func (p *plan) outsideWorktrees(at string, repository *entry) map[string]*entry {
	found := map[string]*entry{}
	for _, worktree := range p.list(p.at(repository, "worktrees")).entries {
		gitdir := p.at(&worktree, "gitdir")
		target := strings.TrimSpace(string(p.read(gitdir, maxRef)))
		// The sandbox's git marks its own with a copy.
		if mark := p.at(&worktree, "carrel-inside"); target == "" || p.at(&worktree, "HEAD") == nil || mark != nil && mark.ref == gitdir.ref {
			continue
		} else if !path.IsAbs(target) {
			target = path.Join("/workspace", at, "worktrees", worktree.name, target)
		}
		if !strings.HasPrefix(target, "/workspace/") {
			found[worktree.name] = &worktree
		}
	}
	return found
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// keepCommits returns a name under keptRefs for each tip that would lose its own.
func (p *plan) keepCommits(at string, wanted, objects *entry, nowRefs, wantedRefs *refs) map[string]*entry {
	kept, named, missing := map[string]*entry{}, wantedRefs.ids(), p.missing(objects, nowRefs.ids())
	for _, name := range slices.Sorted(maps.Keys(nowRefs.tips)) {
		id := nowRefs.tips[name]
		// The user misses a branch or a tag even if its commit has another name. A remote's branches are safe there.
		own := strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/")
		safe := wantedRefs.tips[name] == id || named[id] && !own || strings.HasPrefix(name, "refs/remotes/")
		if safe || !objectID.MatchString(id) || missing[id] {
			continue
		}
		keptAs := name
		if name, _, _ = strings.Cut(name, "@"+id); !strings.HasPrefix(name, keptRefs) {
			// The checkpoint may have moved on from there itself, as when a restore is undone.
			if slices.Contains(parseReflog(string(p.read(p.at(wanted, "logs/"+name), maxRefFile))), id) {
				continue
			}
			short := notInName.ReplaceAllString(strings.TrimPrefix(strings.TrimPrefix(name, "refs/"), "heads/"), "-")
			keptAs = fmt.Sprintf("%s%.100s-%.10s", keptRefs, short, id)
			p.note(protocol.GitNote{Kind: protocol.GitKept, Repository: at, Ref: name, KeptAs: keptAs})
		}
		kept[keptAs] = p.newFile(0o644, []byte(id+"\n"))
	}
	return kept
}

// joinLists returns a file with the lines of two, each once.
func (p *plan) joinLists(now, wanted *entry) *entry {
	if !now.is(tree.File) || now.same(wanted) {
		return wanted
	} else if !wanted.is(tree.File) || now.bytes+wanted.bytes > maxList {
		return now
	}
	lines := strings.FieldsFunc(string(p.read(now, maxList))+"\n"+string(p.read(wanted, maxList)), func(r rune) bool { return r == '\n' })
	slices.Sort(lines)
	return p.newFile(0o644, []byte(strings.Join(slices.Compact(lines), "\n")+"\n"))
}

func (p *plan) note(n protocol.GitNote) {
	n.Repository, n.Ref = protocol.EncodePath(n.Repository), protocol.EncodePath(n.Ref)
	ref := fmt.Sprintf("%.200q", n.Ref)
	for prefix, kind := range map[string]string{"refs/heads/": "The branch", "refs/tags/": "The tag"} {
		if name, found := strings.CutPrefix(n.Ref, prefix); found {
			ref = fmt.Sprintf("%s %.200q", kind, name)
		}
	}
	if n.Ref == "refs/stash" || slices.Contains(autostashes, n.Ref) {
		ref = "A stash"
	}
	if n.Repository != ".git" {
		ref += fmt.Sprintf(" of %.200q", n.Repository)
	}
	repository := fmt.Sprintf("The repository %.200q", n.Repository)
	n.Message = map[protocol.GitNoteKind]string{
		protocol.GitKept:       ref + " is newer than the checkpoint. Its commits stay in git, as " + n.KeptAs + ".",
		protocol.GitCheckedOut: ref + " stays as it is, because a worktree outside the sandbox is on it.",
		protocol.GitNewer:      repository + " is not in the checkpoint. It stays, with its commits.",
		protocol.GitRemoved:    repository + " is not in the checkpoint. It goes with its folder, and undoing this brings it back.",
		protocol.GitLacking:    repository + " is not restored: a part of it is missing or cannot be read, and that could break it.",
		protocol.GitBuiltOn:    repository + " keeps what the turn committed or staged, because it has moved on since.",
	}[n.Kind]
	if n.Kind == protocol.GitLacking && n.KeptAs != "" {
		n.Message += fmt.Sprintf(" What the checkpoint has of it goes to %.200q.", n.KeptAs)
	}
	if len(p.git) < protocol.MaxSkipped {
		p.git = append(p.git, n)
	}
}
