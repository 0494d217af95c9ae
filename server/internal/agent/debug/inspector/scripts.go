package inspector

import (
	"encoding/base64"
	"errors"
	"fmt"
	"hash/maphash"
	"net/url"
	"path"
	"strings"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/agent/debug/sourcemap"
	"github.com/carrel-dev/carrel/server/protocol"
)

// The limits of one program.
const (
	maxScripts  = 30_000
	maxSegments = 2_000_000
	maxName     = 400
)

// scripts is what is known of a program's code. A file is a script's path, or its URL if it has none.
type scripts struct {
	scriptsMu sync.Mutex
	files     map[string]string    // By the script's id.
	maps      map[string]loadedMap // By file.
	segments  int
}

type loadedMap struct {
	*sourcemap.Map
	// reference is a hash of the comment that named it.
	reference uint64
}

var seed = maphash.MakeSeed()

func fileOf(address string) string {
	if parsed, err := url.Parse(address); err == nil && parsed.Scheme == "file" {
		return parsed.Path
	}
	return address
}

// addScript returns the file of a new script.
func (s *scripts) addScript(id, address string) string {
	s.scriptsMu.Lock()
	defer s.scriptsMu.Unlock()
	if address == "" || strings.HasPrefix(address, "carrel:") || len(id)+len(address) > maxName || len(s.files) >= maxScripts {
		return ""
	} else if s.files == nil {
		s.files, s.maps = map[string]string{}, map[string]loadedMap{}
	}
	s.files[id] = fileOf(address)
	return s.files[id]
}

type location struct {
	ScriptID                 string
	LineNumber, ColumnNumber int32
}

// sourceLocation returns the file and line that a user knows a location by. Made says that it has none
// in a source, for a compiler made the code up.
func (s *scripts) sourceLocation(at location) (file string, line int, synthetic bool) {
	s.scriptsMu.Lock()
	defer s.scriptsMu.Unlock()
	file = s.files[at.ScriptID]
	m, mapped := s.maps[file]
	if mapped {
		if source, original, found := m.Original(sourcemap.Position{Line: at.LineNumber, Column: at.ColumnNumber}); found {
			return source, int(original.Line) + 1, false
		}
	}
	return file, int(at.LineNumber) + 1, mapped
}

// loadMap reads a file's source map, and moves the breakpoints that it bears on.
func (s *session) loadMap(file, reference string) {
	s.scriptsMu.Lock()
	old, reloaded := s.maps[file]
	sum, maxSize := maphash.String(seed, reference), maxSegments-s.segments
	s.scriptsMu.Unlock()
	if reloaded {
		maxSize += old.Size()
	}
	if inline := strings.HasPrefix(reference, "data:"); reloaded && old.reference == sum && inline || len(file) > maxName {
		return
	}
	m, err := s.readMap(file, reference, maxSize)
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && (refusal.Code == protocol.CodeNotFound || refusal.Code == protocol.CodeOutside) {
		return
	} else if err != nil {
		s.host.Output(fmt.Sprintf("carrel: the source map of %s is not used: %v\n", file, err))
		return
	}
	s.scriptsMu.Lock()
	if s.maps != nil && len(s.maps) < maxScripts {
		s.maps[file], s.segments = loadedMap{m, sum}, maxSegments-maxSize+m.Size()
	}
	s.scriptsMu.Unlock()
	s.sourceMapLoaded(file, m)
}

func (s *session) readMap(file, reference string, maxSize int) (*sourcemap.Map, error) {
	dir, text, err := path.Dir(file), "", error(nil)
	if kind, data, _ := strings.Cut(reference, ","); !strings.HasPrefix(kind, "data:") {
		name := resolve(dir, reference)
		dir = path.Dir(name)
		text, err = s.host.Read(s.lifetime, name)
	} else if strings.HasSuffix(kind, ";base64") {
		var decoded []byte
		decoded, err = base64.StdEncoding.DecodeString(data)
		text = string(decoded)
	} else {
		text, err = url.PathUnescape(data)
	}
	if err != nil {
		return nil, err
	}
	return sourcemap.Reader{Decode: driver.Decode, MaxSize: maxSize, Resolve: func(source string) string { return resolve(dir, source) }}.Parse([]byte(text))
}

// resolve makes a path of a name in a map. A bundler's own scheme starts at the project.
func resolve(dir, name string) string {
	if len(name) > maxName {
		return ""
	} else if scheme, rest, found := strings.Cut(name, "://"); found && scheme != "file" {
		_, rest, _ = strings.Cut(rest, "/")
		dir, name = driver.Workspace, strings.TrimPrefix(rest, "[project]/")
	} else if found {
		name = fileOf(name)
	} else if plain, err := url.PathUnescape(name); err == nil {
		name = plain
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}
