// Package sourcemap reads source maps (ECMA-426), and looks up positions in both directions.
package sourcemap

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"
)

// Position counts lines and columns from 0.
type Position struct {
	Line   int32 `json:"line"`
	Column int32 `json:"column"`
}

func (p Position) compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Line, q.Line), cmp.Compare(p.Column, q.Column))
}

type segment struct {
	generated, original Position
	// source is noSource for code that the compiler added.
	source int32
}

const noSource = -1

// Map ties one generated file to its sources.
type Map struct {
	sources  []string
	segments []segment // In the order of the generated file.
}

// File is the JSON form of a map.
type File struct {
	Version    int      `json:"version"`
	SourceRoot string   `json:"sourceRoot"`
	Sources    []string `json:"sources"`
	Mappings   string   `json:"mappings"`
	Sections   []struct {
		Offset Position        `json:"offset"`
		Map    json.RawMessage `json:"map"`
	} `json:"sections"`
}

// Reader says how maps are read.
type Reader struct {
	// Decode reads JSON, within the caller's limits.
	Decode func(data []byte, v any) error
	// Resolve turns a source's name, prefixed with the source root, into the name that lookups use.
	Resolve func(source string) string
	// MaxSize is the limit on Map.Size.
	MaxSize int
}

var (
	// ErrTooLarge is the error for a map that is over the Reader's MaxSize.
	ErrTooLarge  = errors.New("it is too large")
	errMalformed = errors.New("its mappings are malformed")
)

// Parse reads a map, which may be made of sections.
func (r Reader) Parse(data []byte) (*Map, error) {
	var file File
	m, text := &Map{}, strings.TrimPrefix(string(data), "\uFEFF")
	if strings.HasPrefix(text, ")]}'") {
		_, text, _ = strings.Cut(text, "\n")
	}
	if err := r.Decode([]byte(text), &file); err != nil {
		return nil, errors.New("it is not the JSON of a source map")
	}
	if err := r.add(m, file, Position{}); err != nil {
		return nil, err
	}
	for _, section := range file.Sections {
		var part File
		if r.Decode(section.Map, &part) != nil || section.Offset.Line < 0 || section.Offset.Column < 0 {
			return nil, errMalformed
		}
		if err := r.add(m, part, section.Offset); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(m.segments, func(a, b segment) int { return a.generated.compare(b.generated) })
	return m, nil
}

func (r Reader) add(m *Map, file File, offset Position) error {
	if file.Version != 3 {
		return errors.New("it is not of version 3")
	}
	first := int64(len(m.sources))
	for _, name := range file.Sources {
		if file.SourceRoot != "" && !strings.HasPrefix(name, "/") && !strings.Contains(name, "://") {
			name = strings.TrimSuffix(file.SourceRoot, "/") + "/" + name
		}
		m.sources = append(m.sources, r.Resolve(name))
		if m.Size() > r.MaxSize {
			return ErrTooLarge
		}
	}
	// The fields are the generated column, the source's index, and the line and column in the source. A segment holds their deltas.
	fields, line := [4]int64{int64(offset.Column)}, int64(offset.Line)
	for group := range strings.SplitSeq(file.Mappings, ";") {
		for text := range strings.FieldsFuncSeq(group, func(c rune) bool { return c == ',' }) {
			deltas, n := decodeVLQs(text)
			for i := range fields {
				fields[i] += deltas[i]
				if fields[i] < 0 || fields[i] > math.MaxInt32 {
					return errMalformed
				}
			}
			s := segment{
				generated: Position{int32(line), int32(fields[0])},
				original:  Position{int32(fields[2]), int32(fields[3])},
				source:    int32(first + fields[1]),
			}
			if n == 1 {
				s.source = noSource
			} else if n < 4 || fields[1] >= int64(len(file.Sources)) {
				return errMalformed
			}
			m.segments = append(m.segments, s)
			if m.Size() > r.MaxSize {
				return ErrTooLarge
			}
		}
		fields[0] = 0
		line++
		if line > math.MaxInt32 {
			return errMalformed
		}
	}
	return nil
}

const digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

// decodeVLQs decodes a segment's base64 variable-length quantities, and counts them. The count is 0 for a malformed segment.
func decodeVLQs(text string) (values [5]int64, n int) {
	shift := 0
	for i := range len(text) {
		digit := int64(strings.IndexByte(digits, text[i]))
		if digit < 0 || n == len(values) || shift > 30 {
			return [5]int64{}, 0
		}
		// A digit has five bits of the value, and a sixth bit that says whether more digits follow.
		values[n] |= (digit & 31) << shift
		shift += 5
		if digit < 32 {
			// The lowest bit of the value is its sign.
			negative := values[n]&1 == 1
			values[n] >>= 1
			if negative {
				values[n] = -values[n]
			}
			n, shift = n+1, 0
		}
	}
	if shift > 0 {
		return [5]int64{}, 0
	}
	return values, n
}

// sourceCost is the most memory that a source's name can take, counted in segments.
const sourceCost = 20

// Size estimates the map's memory, counted in segments.
func (m *Map) Size() int { return len(m.segments) + sourceCost*len(m.sources) }

// Has reports whether some of the generated file may come from a source.
func (m *Map) Has(source string) bool { return slices.Contains(m.sources, source) }

// Original returns the source position that a position in the generated file comes from.
func (m *Map) Original(at Position) (source string, original Position, found bool) {
	i, exact := slices.BinarySearchFunc(m.segments, at, func(s segment, at Position) int { return s.generated.compare(at) })
	if !exact && i > 0 && m.segments[i-1].generated.Line == at.Line {
		i--
	}
	if i == len(m.segments) || m.segments[i].generated.Line != at.Line || m.segments[i].source == noSource {
		return "", Position{}, false
	}
	return m.sources[m.segments[i].source], m.segments[i].original, true
}

// Generated returns the first generated position for a source's line, at or after a column. If that line
// produced no code, it uses the next line that did.
func (m *Map) Generated(source string, from Position) (generated Position, found bool) {
	line := int32(math.MaxInt32)
	for _, s := range m.segments {
		if s.source != noSource && s.original.compare(from) >= 0 && (!found || s.original.Line < line) && m.sources[s.source] == source {
			generated, line, found = s.generated, s.original.Line, true
		}
	}
	return generated, found
}
