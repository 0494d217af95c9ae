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
	// keptRefs is the prefix of the refs that keep commits reachable when a restore removes their branch or tag.
	keptRefs = "refs/carrel/kept/"
	// salvageSuffix is added to the name of a git folder that is gone from the project and only partly in the checkpoint.
	salvageSuffix = ".incomplete"
)

var submoduleFolder = regexp.MustCompile(`(?m)^\s*worktree = (\.\./.{1,1000})$`)

// guardAll adjusts the wanted tree so that restoring it breaks no repository, loses no commit, and harms no worktree outside
// the sandbox.
func (p *planner) guardAll(now, wanted *entry) *entry {
	wanted = p.guard("", now, wanted)
	// A .git file that points to a missing submodule repository would make git fail in the parent repository.
	links := map[string]*entry{}
	for _, link := range p.staleGitFiles {
		if p.at(wanted, link).is(tree.File) {
			links[link] = nil
		}
	}
	return p.editPaths(wanted, links)
}

// guard is guardAll for the folder at one path.
func (p *planner) guard(at string, now, wanted *entry) *entry {
	if now.same(wanted) || wanted.is(tree.Skipped) || !now.is(tree.Dir) && !wanted.is(tree.Dir) {
		return wanted
	}
	if p.isRepository(wanted) {
		wanted = p.guardRepository(at, now, wanted)
	}
	changes, inGit := map[string]*entry{}, p.isRepository(wanted)
	current, goal := p.list(now), p.list(wanted)
	for a, b := range pairs(current, goal) {
		if !a.is(tree.Dir) && !b.is(tree.Dir) || a.same(b) {
			continue
		}
		name := nameOf(a, b)
		// Inside a git folder, only these two can hold further repositories.
		if inGit && name != "modules" && name != "worktrees" || changes[name] != nil {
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
				p.staleGitFiles = append(p.staleGitFiles, path.Join(inner, string(folder[1]), ".git"))
			}
		}
	}
	if len(changes) > 0 && wanted != nil && wanted.kind != tree.Dir {
		p.lacksGit = true // A repository must stay in this folder, so the checkpoint's file cannot replace the folder.
		return now
	}
	if wanted == nil || wanted.kind == tree.Dir {
		p.guardDatabases(at, current, goal, changes)
	}
	return p.edit(wanted, changes)
}

// mustStay reports whether to keep a repository that the checkpoint does not have. Such a repository is removed only
// together with its working folder, as with a later clone, and only if the undo checkpoint holds all of it.
func (p *planner) mustStay(at string, repository, wantedParent *entry) bool {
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

// guardRepository returns the git folder to restore: wanted, plus the present objects and refs for the commits that it would
// lose. If wanted would be a broken repository, it returns now.
func (p *planner) guardRepository(at string, now, wanted *entry) *entry {
	if p.isRepository(now) && p.sameHistory(now, wanted) {
		return wanted
	}
	nowRefs, wantedRefs := p.refs(now), p.refs(wanted)
	changes := map[string]*entry{
		"objects":     p.union("objects", p.at(now, "objects"), p.at(wanted, "objects"), isObjectPath),
		"lfs/objects": p.union("", p.at(now, "lfs/objects"), p.at(wanted, "lfs/objects"), func(string) bool { return true }),
	}
	// The present alternates stay listed too, since the kept commits may need their objects.
	if listed := p.at(now, "objects/"+alternates); listed != nil && changes["objects"].is(tree.Dir) {
		joined := p.joinLists(listed, p.at(wanted, "objects/"+alternates))
		changes["objects"] = p.editPaths(changes["objects"], map[string]*entry{alternates: joined})
	}
	if nowRefs.unknown && p.isRepository(now) || p.wouldBreak(now, wanted, changes["objects"], wantedRefs) {
		note := protocol.GitNote{Kind: protocol.GitLacking, Repository: at}
		p.lacksGit = true
		if !p.isRepository(now) {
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
		// A rebase detaches from its branch, and needs the branch unmoved when it ends.
		for _, file := range []string{"HEAD", "rebase-merge/head-name", "rebase-apply/head-name"} {
			branch, _ := strings.CutPrefix(strings.TrimSpace(string(p.read(p.at(outside[name], file), maxRef))), "ref: ")
			tip := nowRefs.tips[branch]
			if strings.HasPrefix(branch, "refs/") && objectID.MatchString(tip) && tip != wantedRefs.tips[branch] {
				changes[branch], changes["logs/"+branch] = p.newFile(0o644, []byte(tip+"\n")), p.at(now, "logs/"+branch)
				wantedRefs.tips[branch] = tip
				p.note(protocol.GitNote{Kind: protocol.GitCheckedOut, Repository: at, Ref: branch})
			}
		}
	}
	kept := p.keepCommits(at, wanted, changes["objects"], nowRefs, wantedRefs)
	maps.Copy(changes, kept)
	if len(kept)+len(outside) > 0 {
		// The history of the kept commits may end where a later shallow fetch stopped.
		changes["shallow"] = p.joinLists(p.at(now, "shallow"), p.at(wanted, "shallow"))
	}
	if p.isRepository(now) {
		p.writeFirst[tree.Join(at, "objects")] = p.union("objects", changes["objects"], p.at(now, "objects"), isObjectPath)
		for name, ref := range kept {
			p.writeFirst[tree.Join(at, name)] = ref
		}
	}
	return p.editPaths(wanted, changes)
}

// sameHistory reports whether two repositories differ only in their settings.
func (p *planner) sameHistory(now, wanted *entry) bool {
	for a, b := range pairs(p.list(now), p.list(wanted)) {
		if !a.same(b) && !slices.Contains(gitSettings, nameOf(a, b)) {
			return false
		}
	}
	return true
}

// union returns the wanted tree, plus each present file whose path keep accepts.
func (p *planner) union(at string, now, wanted *entry, keep func(path string) bool) *entry {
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

// wouldBreak reports whether restoring a repository would break it. That is so if the checkpoint lacks a part that the
// project has lost too, or if the checkpoint was taken while git was changing the repository.
func (p *planner) wouldBreak(now, wanted, objects *entry, wantedRefs *refs) (broken bool) {
	p.fail(p.eachSkipped("", wanted, now, false, func(at string, e, now *entry) {
		first, _, _ := strings.Cut(at, "/")
		leftover := first == "objects" && strings.HasPrefix(path.Base(at), "tmp_")
		optional := !e.omission().reason.IsLoss() || leftover ||
			first == "lfs" || first == "modules" || slices.Contains(gitSettings, first)
		broken = broken || !optional && (now == nil || !isObjectPath(at))
	}))
	missing := p.missing(objects, wantedRefs.ids())
	if head := wantedRefs.tips["HEAD"]; !p.isRepository(now) {
		return broken || missing[head] || missing[wantedRefs.tips[strings.TrimPrefix(head, "ref: ")]]
	}
	// Missing objects do not count if the present repository is missing objects too.
	return broken || len(missing) > 0 && len(p.missing(p.at(now, "objects"), p.refs(now).ids())) == 0
}

// dropLocks leaves out the lock files of a git command that was running at the checkpoint. They would block every later
// command.
func (p *planner) dropLocks(at string, e *entry, changes map[string]*entry) {
	for _, inner := range p.list(e).entries {
		if name := tree.Join(at, inner.name); inner.kind == tree.File && strings.HasSuffix(name, ".lock") {
			changes[name] = nil
		} else if name == "refs" || at != "" {
			p.dropLocks(name, &inner, changes)
		}
	}
}

// outsideWorktrees returns, by name, git's records of the worktrees that are outside the sandbox.
func (p *planner) outsideWorktrees(at string, repository *entry) map[string]*entry {
	found := map[string]*entry{}
	for _, worktree := range p.list(p.at(repository, "worktrees")).entries {
		gitdir := p.at(&worktree, "gitdir")
		target := strings.TrimSpace(string(p.read(gitdir, maxRef)))
		// The sandbox's git marks the worktrees that it creates with a copy of their gitdir file.
		mark := p.at(&worktree, "carrel-inside")
		if target == "" || p.at(&worktree, "HEAD") == nil || mark != nil && mark.ref == gitdir.ref {
			continue
		}
		if !path.IsAbs(target) {
			target = path.Join("/workspace", at, "worktrees", worktree.name, target)
		}
		if !strings.HasPrefix(target, "/workspace/") {
			found[worktree.name] = &worktree
		}
	}
	return found
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// keepCommits returns a new ref under keptRefs for each present ref that the restore would remove or move.
func (p *planner) keepCommits(at string, wanted, objects *entry, nowRefs, wantedRefs *refs) map[string]*entry {
	kept, named, missing := map[string]*entry{}, wantedRefs.ids(), p.missing(objects, nowRefs.ids())
	for _, name := range slices.Sorted(maps.Keys(nowRefs.tips)) {
		id := nowRefs.tips[name]
		// A branch or a tag is kept even if another ref reaches its commit. A remote's branches can be fetched again.
		own := strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/")
		safe := wantedRefs.tips[name] == id || named[id] && !own || strings.HasPrefix(name, "refs/remotes/")
		if safe || !objectID.MatchString(id) || missing[id] {
			continue
		}
		keptAs := name
		name, _, _ = strings.Cut(name, "@"+id)
		if !strings.HasPrefix(name, keptRefs) {
			// If the checkpoint's reflog has the commit, the ref moved on from it, as it has when a restore is undone.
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

// joinLists returns a file that has each line of two files once.
func (p *planner) joinLists(now, wanted *entry) *entry {
	if !now.is(tree.File) || now.same(wanted) {
		return wanted
	} else if !wanted.is(tree.File) || now.bytes+wanted.bytes > maxList {
		return now
	}
	lines := strings.FieldsFunc(string(p.read(now, maxList))+"\n"+string(p.read(wanted, maxList)), func(r rune) bool { return r == '\n' })
	slices.Sort(lines)
	return p.newFile(0o644, []byte(strings.Join(slices.Compact(lines), "\n")+"\n"))
}

// note adds a note about git for the user, and writes its message.
func (p *planner) note(n protocol.GitNote) {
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
