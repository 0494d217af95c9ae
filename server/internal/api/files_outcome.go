package api

import (
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/base/schema"
	"github.com/carrel-dev/carrel/server/protocol"
)

// maxTracked is how many outcomes are kept for one user. The oldest is evicted first.
const maxTracked = 32

// downloads keeps the outcomes of the downloads that clients have named. A browser saves a download by itself and
// does not tell the page about a failure, so the page asks the server.
type downloads struct {
	mu     sync.Mutex
	byUser map[string][]*trackedDownload
}

type trackedDownload struct {
	session, name string
	outcome       protocol.Download // Guarded by downloads.mu.
}

// abortedReply is a failure that happened after the reply had begun.
type abortedReply struct{ error }

func (b abortedReply) Unwrap() error { return b.error }

// track records a handler's outcome, if the query names the download. It aborts the connection of a reply that was
// cut short, so that no client mistakes a partial file for a complete file.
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
		if _, cut := errors.AsType[abortedReply](err); cut {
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

// end records the outcome. It records no problem if the client hung up, as a client does when its user cancels.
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
