package api

import (
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxTracked bounds the downloads of one user whose outcomes are kept. The oldest gives way.
const maxTracked = 32

// downloads keeps the outcomes of downloads that their clients have named. A
// browser saves a download itself, and tells the page nothing of a failure.
type downloads struct {
	mu     sync.Mutex
	byUser map[string][]*trackedDownload
}

type trackedDownload struct {
	session, name string
	outcome       protocol.Download // Guarded by downloads.mu.
}

// brokenOff is a failure after a reply has begun.
type brokenOff struct{ error }

func (b brokenOff) Unwrap() error { return b.error }

// track records how a handler ends, if the query names the download, and breaks
// the connection of one that was cut short, so that no client takes a part for
// the whole.
func (d *downloads) track(handle func(*call) (any, error)) func(*call) (any, error) {
	return func(c *call) (any, error) {
		name, err := queryValue(c, "download")
		if err == nil && name != "" {
			err = schema.Check(struct {
				Name string `json:"download" validate:"max=64,alphanum"`
			}{name})
		}
		if err != nil {
			return nil, err
		}
		tracked := &trackedDownload{session: c.session.ID, name: name}
		if name != "" {
			d.add(c.user, tracked)
		}
		result, err := handle(c)
		d.end(c, tracked, err)
		if _, cut := errors.AsType[brokenOff](err); cut {
			panic(http.ErrAbortHandler)
		}
		return result, err
	}
}

func (d *downloads) add(user string, tracked *trackedDownload) {
	d.mu.Lock()
	defer d.mu.Unlock()
	kept := slices.DeleteFunc(d.byUser[user], func(old *trackedDownload) bool {
		return old.session == tracked.session && old.name == tracked.name
	})
	d.byUser[user] = append(slices.Delete(kept, 0, max(len(kept)+1-maxTracked, 0)), tracked)
}

// end records no problem if the client hung up, as it does when its user cancels.
func (d *downloads) end(c *call, tracked *trackedDownload, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	tracked.outcome.Ended = true
	if problem, ok := errors.AsType[*protocol.Error](err); ok && c.r.Context().Err() == nil {
		tracked.outcome.Problem = problem.Message
	}
}

func (d *downloads) get(c *call) (any, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, tracked := range d.byUser[c.user] {
		if tracked.session == c.session.ID && tracked.name == c.r.PathValue("name") {
			return tracked.outcome, nil
		}
	}
	return nil, protocol.Errorf(protocol.CodeNotFound, "no download of that name has begun, or it was too long ago")
}
