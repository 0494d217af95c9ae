package api

import (
	"net/url"
	"time"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
	"github.com/carrel-dev/carrel/server/protocol"
)

const (
	// diskTimeout is how long a guest has for one step on a slow disk.
	diskTimeout = time.Minute
	// removeTimeout is how long a guest has to delete a folder.
	removeTimeout = 10 * time.Minute
)

func (s *Server) fileRoutes() []route {
	downloads := &downloads{byUser: map[string][]*trackedDownload{}}
	return []route{
		{"GET /api/sessions/{id}/folder", sessionHolder, withPath(s.listFolder)},
		{"POST /api/sessions/{id}/folder", sessionHolder, s.makeFolder},
		{"GET /api/sessions/{id}/stat", sessionHolder, withPath(s.statFile)},
		{"GET /api/sessions/{id}/file", sessionHolder, downloads.track(withPath(s.readFile))},
		{"PUT /api/sessions/{id}/file", sessionHolder, withPath(s.writeFile)},
		{"DELETE /api/sessions/{id}/file", sessionHolder, withPath(s.removeFile)},
		{"POST /api/sessions/{id}/move", sessionHolder, s.moveFile},
		{"GET /api/sessions/{id}/archive", sessionHolder, downloads.track(withPath(s.archiveFolder))},
		{"GET /api/sessions/{id}/downloads/{name}", sessionHolder, downloads.get},
		{"GET /api/sessions/{id}/find", sessionHolder, s.findFiles},
		{"POST /api/sessions/{id}/search", sessionHolder, s.searchFiles},
	}
}

// queryValue returns one value of the query, and refuses a malformed query. net/http would silently drop the
// value, and an empty path names the whole project.
func queryValue(c *call, key string) (string, error) {
	query, err := url.ParseQuery(c.r.URL.RawQuery)
	if err != nil || len(query[key]) > 1 {
		return "", protocol.Errorf(protocol.CodeInvalid, "the query must have one %q, percent-encoded", key)
	}
	// Bytes that are not valid UTF-8 would not survive JSON, so they are escaped.
	return protocol.EncodePath(protocol.DecodePath(query.Get(key))), nil
}

// withPath passes the query's "path" to a handler. The guest validates the path.
func withPath(handle func(c *call, path string) (any, error)) func(*call) (any, error) {
	return func(c *call) (any, error) {
		path, err := queryValue(c, "path")
		if err != nil {
			return nil, err
		}
		return handle(c, path)
	}
}

// changeFiles sends a request that modifies files, which counts as activity. Reads do not count, because an
// unattended page makes them.
func (s *Server) changeFiles(c *call, request link.Request[link.NoResult], timeout time.Duration) (any, error) {
	c.session.Touch()
	return nil, s.guest(c).Do(c.r.Context(), request, timeout)
}

func (s *Server) listFolder(c *call, path string) (any, error) {
	return guestclient.Call(c.r.Context(), s.guest(c), link.ListFolder{Path: path}, diskTimeout)
}

func (s *Server) statFile(c *call, path string) (any, error) {
	return guestclient.Call(c.r.Context(), s.guest(c), link.StatFile{Path: path}, diskTimeout)
}

func (s *Server) removeFile(c *call, path string) (any, error) {
	return s.changeFiles(c, link.RemoveFile{Path: path}, removeTimeout)
}

func (s *Server) makeFolder(c *call) (any, error) {
	body, err := bodyOf[protocol.NewFolder](c)
	if err != nil {
		return nil, err
	}
	return s.changeFiles(c, link.MakeFolder(body), diskTimeout)
}

func (s *Server) moveFile(c *call) (any, error) {
	body, err := bodyOf[protocol.Move](c)
	if err != nil {
		return nil, err
	}
	return s.changeFiles(c, link.MoveFile(body), diskTimeout)
}

func (s *Server) findFiles(c *call) (any, error) {
	query, err := queryValue(c, "q")
	if err != nil {
		return nil, err
	}
	return guestclient.Call(c.r.Context(), s.guest(c), link.FindFiles{Query: query}, diskTimeout)
}

func (s *Server) searchFiles(c *call) (any, error) {
	body, err := bodyOf[protocol.Search](c)
	if err != nil {
		return nil, err
	}
	return guestclient.Call(c.r.Context(), s.guest(c), link.SearchFiles(body), diskTimeout)
}
