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

// These limit what is kept for one program.
const (
	maxScripts  = 30_000
	maxSegments = 2_000_000
	maxName     = 400
)

// scripts records a program's scripts and source maps. A "file" is a script's path, or its URL if it has no path.
type scripts struct {
	scriptsMu sync.Mutex
	files     map[string]string    // By the script's id.
	maps      map[string]loadedMap // By file.
	segments  int
}

type loadedMap struct {
	*sourcemap.Map
	// reference is a hash of the sourceMappingURL that named the map.
	reference uint64
}

var seed = maphash.MakeSeed()

func fileOf(address string) string {
	if parsed, err := url.Parse(address); err == nil && parsed.Scheme == "file" {
		return parsed.Path
	}
	return address
}

// addScript records a new script and returns its file. It returns "" for a script that is not recorded.
func (s *scripts) addScript(id, address string) string {
	s.scriptsMu.Lock()
	defer s.scriptsMu.Unlock()
	if address == "" || strings.HasPrefix(address, "carrel:") || len(id)+len(address) > maxName || len(s.files) >= maxScripts {
		return ""
	}
	if s.files == nil {
		s.files, s.maps = map[string]string{}, map[string]loadedMap{}
	}
	s.files[id] = fileOf(address)
	return s.files[id]
}

type location struct {
	ScriptID                 string
	LineNumber, ColumnNumber int32
}

// sourceLocation returns the file and line that a user knows a location by. Synthetic is true for code that
// a compiler added, which has no position in a source.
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

// loadMap reads a file's source map, and moves the breakpoints that the map affects.
func (s *session) loadMap(file, reference string) {
	s.scriptsMu.Lock()
	old, reloaded := s.maps[file]
	sum, maxSize := maphash.String(seed, reference), maxSegments-s.segments
	s.scriptsMu.Unlock()
	if reloaded {
		maxSize += old.Size()
	}
	unchanged := reloaded && old.reference == sum && strings.HasPrefix(reference, "data:")
	if unchanged || len(file) > maxName {
		return
	}
	m, err := s.readMap(file, reference, maxSize)
	refusal, ok := errors.AsType[*protocol.Error](err)
	if ok && (refusal.Code == protocol.CodeNotFound || refusal.Code == protocol.CodeOutside) {
		return
	}
	if err != nil {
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
	dir := path.Dir(file)
	var text string
	var err error
	kind, data, _ := strings.Cut(reference, ",")
	switch {
	case !strings.HasPrefix(kind, "data:"):
		name := resolve(dir, reference)
		dir = path.Dir(name)
		text, err = s.host.Read(s.lifetime, name)
	case strings.HasSuffix(kind, ";base64"):
		var decoded []byte
		decoded, err = base64.StdEncoding.DecodeString(data)
		text = string(decoded)
	default:
		text, err = url.PathUnescape(data)
	}
	if err != nil {
		return nil, err
	}
	reader := sourcemap.Reader{Decode: driver.Decode, MaxSize: maxSize, Resolve: func(source string) string { return resolve(dir, source) }}
	return reader.Parse([]byte(text))
}

// resolve turns a name in a source map into a path. A name with a bundler's own scheme is relative to the project.
func resolve(dir, name string) string {
	if len(name) > maxName {
		return ""
	}
	scheme, rest, isURL := strings.Cut(name, "://")
	switch {
	case !isURL:
		if plain, err := url.PathUnescape(name); err == nil {
			name = plain
		}
	case scheme == "file":
		name = fileOf(name)
	default:
		_, rest, _ = strings.Cut(rest, "/")
		dir, name = driver.Workspace, strings.TrimPrefix(rest, "[project]/")
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}
