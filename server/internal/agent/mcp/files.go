package mcp

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxOffset bounds how much of a file is skipped to reach a page.
const maxOffset = 256 << 20

func fileTools() []tool {
	return []tool{
		{
			name: "list_files", effect: readOnly, httpOnly: true, register: handler(listFiles),
			description: "List a folder of the project.",
		},
		{
			name: "read_file", effect: readOnly, httpOnly: true, register: handler(readFile),
			description: "Read a file of the project, a page at a time.",
		},
		{
			name: "search_files", effect: readOnly, httpOnly: true, register: handler(searchFiles),
			description: "Search the text of the project's files that git does not ignore.",
		},
		{
			name: "write_file", httpOnly: true, register: handler(writeFile),
			description: "Create or replace a file of the project, and any missing folders.",
		},
	}
}

type pathArgs struct {
	Path string `json:"path" jsonschema:"relative to the project, /workspace"`
	pageOffset
}

type listing struct {
	Entries    []protocol.FileEntry `json:"entries"`
	NextOffset int                  `json:"next_offset,omitempty"`
	Truncated  bool                 `json:"truncated,omitempty"`
}

func listFiles(c call, at pathArgs) (out listing, err error) {
	all, err := guestclient.Call(c.ctx, c.session.Guest(), link.ListFolder{Path: at.Path}, guestTimeout)
	if err != nil {
		return out, err
	}
	slices.SortFunc(all.Entries, func(a, b protocol.FileEntry) int { return strings.Compare(a.Name, b.Name) })
	out.Truncated = all.Truncated
	out.Entries, out.NextOffset, err = page(all.Entries, at.Offset, func(e protocol.FileEntry) int { return len(e.Name) + len(e.Link) })
	return out, err
}

type filePage struct {
	Size       int64  `json:"size"`
	Version    string `json:"version,omitempty" jsonschema:"for write_file"`
	NextOffset int    `json:"next_offset,omitempty"`
	Base64     bool   `json:"base64,omitempty" jsonschema:"the content is not text, and is encoded"`
	Untrusted  string `json:"untrusted" jsonschema:"the content"`
}

func readFile(c call, at pathArgs) (filePage, error) {
	if at.Offset < 0 || at.Offset > maxOffset {
		return filePage{}, invalid(`"offset" must be from 0 to %d bytes`, maxOffset)
	}
	head, x, err := c.session.Guest().ReadFile(c.ctx, at.Path, guestTimeout)
	if err != nil {
		return filePage{}, err
	}
	defer x.Close()
	if _, err := io.CopyN(io.Discard, x, int64(at.Offset)); err != nil && !errors.Is(err, io.EOF) {
		return filePage{}, err
	}
	content, err := io.ReadAll(io.LimitReader(x, pageBytes+1))
	out := filePage{Size: head.Size, Version: head.Version}
	if len(content) > pageBytes {
		end := pageBytes
		for end > pageBytes-utf8.UTFMax && !utf8.RuneStart(content[end]) {
			end--
		}
		content, out.NextOffset = content[:end], at.Offset+end
	}
	out.Untrusted = string(content)
	if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
		out.Base64, out.Untrusted = true, base64.StdEncoding.EncodeToString(content)
	}
	return out, err
}

type searchArgs struct {
	Query         string `json:"query"`
	Regexp        bool   `json:"regexp,omitempty" jsonschema:"the query is a regular expression, in Go's syntax"`
	CaseSensitive bool   `json:"case_sensitive,omitempty"`
	Include       string `json:"include,omitempty" jsonschema:"patterns as in .gitignore, with commas between them, such as *.go,docs/"`
	pageOffset
}

type matches struct {
	NextOffset int     `json:"next_offset,omitempty"`
	Truncated  bool    `json:"truncated,omitempty" jsonschema:"there are more than can be listed"`
	Untrusted  []match `json:"untrusted"`
}

type match struct {
	Path string `json:"path"`
	Line int    `json:"line"`
	Text string `json:"text"`
}

func searchFiles(c call, s searchArgs) (out matches, err error) {
	request := link.SearchFiles{Query: s.Query, Regexp: s.Regexp, CaseSensitive: s.CaseSensitive, Include: s.Include}
	if err := schema.Check(request); err != nil {
		return out, err
	}
	found, err := guestclient.Call(c.ctx, c.session.Guest(), request, guestTimeout)
	if err != nil {
		return out, err
	}
	var all []match
	for _, m := range found.Matches {
		all = append(all, match{m.Path, m.Line, m.Before + m.Text + m.After})
	}
	out.Truncated = found.Truncated
	out.Untrusted, out.NextOffset, err = page(all, s.Offset, func(m match) int { return len(m.Path) + len(m.Text) })
	return out, err
}

type writeArgs struct {
	Path    string `json:"path" jsonschema:"relative to the project, /workspace"`
	Content string `json:"content"`
	Version string `json:"version,omitempty" jsonschema:"write only if the file still has this version, from read_file"`
}

func writeFile(c call, w writeArgs) (info protocol.FileInfo, err error) {
	x, err := c.session.Guest().Open(c.ctx, link.WriteFile{Path: w.Path, Expect: cmp.Or(w.Version, protocol.ExpectAnything)}, guestTimeout)
	if err != nil {
		return info, err
	}
	defer x.Close()
	if _, err := guestclient.Await[*link.Done](x); err != nil {
		return info, err
	}
	if _, err := io.WriteString(x, w.Content); err != nil {
		return info, err
	}
	if err := x.Send(link.Done{}); err != nil {
		return info, err
	}
	return guestclient.Result[protocol.FileInfo](x)
}
