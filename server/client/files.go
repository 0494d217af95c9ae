package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Files is the project of one running session. Paths are as package protocol
// describes them.
type Files struct {
	client *Client
	base   string
}

// Files returns the files of a session.
func (c *Client) Files(session string) Files { return Files{c, sessionPath(session) + "/"} }

func (f Files) routeFor(route, path string) string {
	return f.base + route + "?path=" + url.QueryEscape(path)
}

// List returns the entries of a folder.
func (f Files) List(ctx context.Context, path string) (protocol.Listing, error) {
	return call[protocol.Listing](ctx, f.client, http.MethodGet, f.routeFor("folder", path), nil)
}

// Stat describes what a path leads to.
func (f Files) Stat(ctx context.Context, path string) (protocol.FileInfo, error) {
	return call[protocol.FileInfo](ctx, f.client, http.MethodGet, f.routeFor("stat", path), nil)
}

// Open streams a file, and gives the version of just those bytes, or "" for a
// file over protocol.MaxEditable. The caller closes the content.
func (f Files) Open(ctx context.Context, path string) (content io.ReadCloser, version string, err error) {
	resp, err := f.client.send(ctx, http.MethodGet, f.routeFor("file", path), nil, nil)
	if err != nil {
		return nil, "", err
	}
	return resp.Body, strings.Trim(strings.TrimPrefix(resp.Header.Get("ETag"), "W/"), `"`), nil
}

// Read returns the whole of a file of up to protocol.MaxEditable.
func (f Files) Read(ctx context.Context, path string) (content []byte, version string, err error) {
	body, version, err := f.Open(ctx, path)
	if err != nil {
		return nil, "", err
	}
	defer body.Close()
	if content, err = io.ReadAll(io.LimitReader(body, protocol.MaxEditable+1)); len(content) > protocol.MaxEditable {
		return nil, "", protocol.Errorf(protocol.CodeTooLarge, "%q is over %d MiB: stream it with Open", path, protocol.MaxEditable>>20)
	}
	return content, version, err
}

// Write replaces a file with all of content, or changes no file. expect is the version that the file must have, or
// protocol.ExpectAbsent or protocol.ExpectAnything.
func (f Files) Write(ctx context.Context, path, expect string, content io.Reader) (protocol.FileInfo, error) {
	header := http.Header{"Content-Type": {"application/octet-stream"}}
	switch expect {
	case protocol.ExpectAbsent:
		header.Set("If-None-Match", "*")
	case protocol.ExpectAnything:
		header.Set("If-Match", "*")
	default:
		header.Set("If-Match", `"`+expect+`"`)
	}
	resp, err := f.client.send(ctx, http.MethodPut, f.routeFor("file", path), header, io.NopCloser(content))
	if err != nil {
		return protocol.FileInfo{}, err
	}
	defer resp.Body.Close()
	return decode[protocol.FileInfo](f.client, resp)
}

// MakeFolder makes a folder, and any that are missing above it.
func (f Files) MakeFolder(ctx context.Context, path string) error {
	_, err := call[struct{}](ctx, f.client, http.MethodPost, f.base+"folder", protocol.NewFolder{Path: path})
	return err
}

// Move renames a file, symlink or folder, and replaces nothing.
func (f Files) Move(ctx context.Context, from, to string) error {
	_, err := call[struct{}](ctx, f.client, http.MethodPost, f.base+"move", protocol.Move{From: from, To: to})
	return err
}

// Remove deletes a file, a symlink, or a folder and all in it.
func (f Files) Remove(ctx context.Context, path string) error {
	return f.client.remove(ctx, f.routeFor("file", path))
}

// Archive streams a folder as a zip. A truncated archive ends in an error other than io.EOF. The caller closes the
// reader.
func (f Files) Archive(ctx context.Context, path string) (io.ReadCloser, error) {
	resp, err := f.client.send(ctx, http.MethodGet, f.routeFor("archive", path), nil, nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// Find returns the paths that best match a fuzzy query.
func (f Files) Find(ctx context.Context, query string) (protocol.Found, error) {
	return call[protocol.Found](ctx, f.client, http.MethodGet, f.base+"find?q="+url.QueryEscape(query), nil)
}

// Search looks for text in the project.
func (f Files) Search(ctx context.Context, search protocol.Search) (protocol.Matches, error) {
	return call[protocol.Matches](ctx, f.client, http.MethodPost, f.base+"search", search)
}
