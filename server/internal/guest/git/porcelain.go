//go:build linux

package git

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

// maxRecord bounds one record, which holds at most one path.
const maxRecord = 16 << 10

// area is the list that a change belongs in.
type area int

const (
	conflicted area = iota
	staged
	unstaged
)

// change is a protocol.GitChange as git wrote it: its paths are not encoded,
// and it has no stamp.
type change struct {
	protocol.GitChange
	area area
	// sides holds the modes and object names that git compared.
	sides string
}

var kinds = map[byte]protocol.ChangeKind{
	'M': protocol.ChangeModified, 'A': protocol.ChangeAdded, 'D': protocol.ChangeDeleted,
	'R': protocol.ChangeRenamed, 'C': protocol.ChangeCopied, 'T': protocol.ChangeRetyped,
}

// fieldCounts says how many fields each type of record has, the path included.
var fieldCounts = map[string]int{"1": 9, "2": 10, "u": 11}

// porcelain parses the output of "git status --porcelain=v2 --branch -z" in pieces of any size,
// and holds no more than two records.
type porcelain struct {
	// status receives the branch and the count of files.
	status *protocol.GitStatus
	each   func(change)

	partial []byte
	// moved holds the fields of a rename or copy until the next record, which is its source path.
	moved []string
	err   error
}

func (p *porcelain) write(data []byte) {
	for whole := true; whole && p.err == nil; {
		var piece []byte
		piece, data, whole = bytes.Cut(data, []byte{0})
		if len(p.partial)+len(piece) > maxRecord {
			p.err = fmt.Errorf("git listed a path of over %d bytes", maxRecord)
			return
		}
		p.partial = append(p.partial, piece...)
		if whole {
			if !p.record(string(p.partial)) {
				p.err = fmt.Errorf("git's status has a line that cannot be read: %.100q", p.partial)
			}
			p.partial = p.partial[:0]
		}
	}
}

func (p *porcelain) end() error {
	if p.err == nil && (len(p.partial) > 0 || p.moved != nil) {
		return errors.New("git's status was cut short")
	}
	return p.err
}

func (p *porcelain) record(text string) (ok bool) {
	if fields := p.moved; fields != nil {
		p.moved = nil
		return text != "" && p.tracked(fields, text)
	}
	kind, rest, _ := strings.Cut(text, " ")
	switch kind {
	case "#":
		p.header(rest)
		return true
	case "?":
		path, repository := strings.CutSuffix(rest, "/")
		if path != "" {
			p.status.Files++
			p.each(change{area: unstaged, GitChange: protocol.GitChange{
				Path: path, Kind: protocol.ChangeUntracked, Repository: repository,
			}})
		}
		return path != ""
	}
	count := fieldCounts[kind]
	fields := strings.SplitN(text, " ", count)
	if count == 0 || len(fields) != count || len(fields[1]) != 2 || len(fields[2]) != 4 || fields[count-1] == "" {
		return false
	}
	p.status.Files++
	switch kind {
	case "1":
		return p.tracked(fields, "")
	case "2":
		p.moved = fields
	case "u":
		p.each(change{area: conflicted, sides: strings.Join(fields[3:10], " "), GitChange: protocol.GitChange{
			Path: fields[10], Kind: protocol.ChangeConflict, Conflict: fields[1], Repository: fields[2][0] == 'S',
		}})
	}
	return true
}

func (p *porcelain) header(text string) {
	switch key, value, _ := strings.Cut(text, " "); {
	case key == "branch.oid" && value != "(initial)":
		p.status.Head = value
	case key == "branch.head" && value != "(detached)":
		p.status.Branch = protocol.EncodePath(value)
	case key == "branch.upstream":
		p.status.Upstream = protocol.EncodePath(value)
	case key == "branch.ab":
		ahead, behind, _ := strings.Cut(value, " -")
		p.status.Ahead, _ = strconv.Atoi(ahead)
		p.status.Behind, _ = strconv.Atoi(behind)
	}
}

// tracked emits the changes of a tracked file. The fields are: type, XY, submodule, the modes in
// HEAD, the index and the work tree, the objects in HEAD and the index, any score, and the path.
func (p *porcelain) tracked(fields []string, from string) (ok bool) {
	x, y, path := fields[1][0], fields[1][1], fields[len(fields)-1]
	if x != '.' && kinds[x] == "" || y != '.' && kinds[y] == "" {
		return false
	}
	emit := func(in area, letter byte, path, from string, sides ...string) {
		p.each(change{area: in, sides: strings.Join(sides, " "), GitChange: protocol.GitChange{
			Path: path, From: from, Kind: kinds[letter], Repository: fields[2][0] == 'S',
		}})
	}
	if x != '.' {
		emit(staged, x, path, from, fields[3], fields[4], fields[6], fields[7])
	}
	// After "git add -N", git reports renames that are not staged. Each half of such a rename is
	// staged or discarded separately, so it is listed as a deletion and an addition.
	if y == 'R' && from != "" {
		emit(unstaged, 'D', from, "", fields[4], fields[7])
	}
	if y == 'R' || y == 'C' {
		y = 'A'
	}
	if y != '.' {
		emit(unstaged, y, path, "", fields[2], fields[4], fields[7])
	}
	return true
}
