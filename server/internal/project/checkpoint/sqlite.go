package checkpoint

import (
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/link/tree"
)

// SQLite keeps one database in several files. It applies whatever journal it finds beside the main file, so files from
// different times make a corrupt database.
const sqliteIndex = "-shm"

var sqliteSuffixes = []string{"", "-wal", "-journal", sqliteIndex}

// sqliteDatabases finds the databases that have a journal in any of the folders, and returns the names of each database's
// files.
func sqliteDatabases(folders ...node) (groups [][]string) {
	seen := map[string]bool{}
	for _, folder := range folders {
		for _, e := range folder.entries {
			for _, suffix := range sqliteSuffixes[1:] {
				stem, isJournal := strings.CutSuffix(e.name, suffix)
				exists := func(folder node) bool { return folder.find(stem) != nil && !folder.find(stem).is(tree.Dir) }
				if !isJournal || e.kind == tree.Dir || seen[stem] || !slices.ContainsFunc(folders, exists) {
					continue
				}
				var names []string
				for _, suffix := range sqliteSuffixes {
					names = append(names, stem+suffix)
				}
				seen[stem], groups = true, append(groups, names)
			}
		}
	}
	return groups
}

// sameDatabase reports whether a database is the same in two folders. It ignores the index and an empty journal, which a
// program creates just by reading.
func sameDatabase(names []string, a, b node) bool {
	content := func(folder node, name string) *entry {
		if e := folder.find(name); !strings.HasSuffix(name, sqliteIndex) && (!e.is(tree.File) || e.bytes > 0 || name == names[0]) {
			return e
		}
		return nil
	}
	return !slices.ContainsFunc(names, func(name string) bool { return !content(a, name).same(content(b, name)) })
}

// sqlite takes all of a database's files from the same side of the merge, and adds each to changes.
func (m merge) sqlite(path string, names []string, base, now, goal node, changes map[string]*entry) {
	wanted := !sameDatabase(names, base, goal) && !sameDatabase(names, now, goal)
	if wanted && !m.overwrite && !sameDatabase(names, base, now) {
		wanted = false
		m.clash(tree.Join(path, names[0]), nil)
	}
	for _, name := range names {
		changes[name] = now.find(name)
		if wanted {
			changes[name] = m.useOld(tree.Join(path, name), now.find(name), goal.find(name))
		}
	}
}

// guardDatabases leaves all of a database's files unchanged if one of them must stay because a checkpoint lacks it.
func (p *planner) guardDatabases(at string, now, wanted node, changes map[string]*entry) {
	for _, names := range sqliteDatabases(now, wanted) {
		stays := func(name string) bool {
			return wanted.find(name).is(tree.Skipped) && !wanted.find(name).isExcluded() ||
				now.find(name).is(tree.Skipped) && wanted.find(name) == nil && !now.find(name).isExcluded()
		}
		first := slices.IndexFunc(names, stays)
		if first < 0 || sameDatabase(names, now, wanted) {
			continue
		}
		if lacking := wanted.find(names[first]); lacking == nil {
			p.skipped.add(tree.Join(at, names[first]), now.find(names[first]))
		} else if lacking.equals(now.find(names[first])) && lacking.omission().stamp != 0 {
			p.skipped.add(tree.Join(at, names[first]), lacking) // This file has not changed, but its journal has.
		}
		for _, name := range names {
			changes[name] = now.find(name)
		}
	}
}
