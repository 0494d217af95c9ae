package checkpoint

import (
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

// scope is the part of a folder that is meant, by name. Nil is all of it.
type scope map[string]scope

func (s scope) in(name string) (inner scope, meant bool) {
	inner, meant = s[name]
	return inner, meant || s == nil
}

func (s scope) has(name string) bool {
	_, meant := s.in(name)
	return meant
}

// touches reports whether something at or under a path is meant.
func (s scope) touches(path string) bool {
	meant := true
	for name := range strings.SplitSeq(path, "/") {
		if path != "" && meant {
			s, meant = s.in(name)
		}
	}
	return meant
}

func (s scope) with(names []string) scope {
	if s == nil || len(names) == 0 {
		return nil
	}
	inner, meant := s[names[0]]
	if !meant {
		inner = scope{}
	}
	s[names[0]] = inner.with(names[1:])
	return s
}

// namesOf reads a path on the wire.
func namesOf(wire string) ([]string, error) {
	path, inside := strings.CutPrefix(protocol.DecodePath(wire)+"/", "/workspace/")
	names := slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
	if slices.Contains(names, "..") {
		return nil, protocol.Errorf(protocol.CodeOutside, `%.200q has ".." in it`, wire)
	} else if !inside && strings.HasPrefix(wire, "/") {
		return nil, protocol.Errorf(protocol.CodeOutside, "%.200q is not under /workspace", wire)
	}
	return names, nil
}
