package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Checkpoints are those of a session's project.
type Checkpoints struct {
	client *Client
	path   string
}

// Checkpoints returns a handle, and asks nothing of the server.
func (c *Client) Checkpoints(session string) Checkpoints {
	return Checkpoints{c, sessionPath(session) + "/checkpoints"}
}

func (c Checkpoints) of(id string) string { return c.path + "/" + segment(id) }

// List returns up to limit, newest first: with before, those older than that one.
func (c Checkpoints) List(ctx context.Context, before string, limit int) (protocol.Timeline, error) {
	return call[protocol.Timeline](ctx, c.client, http.MethodGet, c.path+"?"+url.Values{"before": {before}, "limit": {strconv.Itoa(limit)}}.Encode(), nil)
}

// New takes one.
func (c Checkpoints) New(ctx context.Context, req protocol.NewCheckpoint) (protocol.Checkpoint, error) {
	return call[protocol.Checkpoint](ctx, c.client, http.MethodPost, c.path, req)
}

// Detail says what one lacks.
func (c Checkpoints) Detail(ctx context.Context, id string) (protocol.CheckpointDetail, error) {
	return call[protocol.CheckpointDetail](ctx, c.client, http.MethodGet, c.of(id), nil)
}

// Changes lists the paths that differ between two.
func (c Checkpoints) Changes(ctx context.Context, from, to string) (protocol.CheckpointChanges, error) {
	return call[protocol.CheckpointChanges](ctx, c.client, http.MethodGet, c.of(from)+"/changes?"+url.Values{"to": {to}}.Encode(), nil)
}

// Diff returns what is at a path in two.
func (c Checkpoints) Diff(ctx context.Context, from, to, path string) (protocol.GitDiff, error) {
	return call[protocol.GitDiff](ctx, c.client, http.MethodGet, c.of(from)+"/diff?"+url.Values{"to": {to}, "path": {path}}.Encode(), nil)
}

// Restore puts back some paths, or with none all. It goes on even if ctx ends.
func (c Checkpoints) Restore(ctx context.Context, id string, paths ...string) (protocol.Restored, error) {
	return c.RestoreWith(ctx, id, protocol.Restore{Paths: paths})
}

// RestoreWith is Restore with options, such as a dry run.
func (c Checkpoints) RestoreWith(ctx context.Context, id string, asked protocol.Restore) (protocol.Restored, error) {
	return call[protocol.Restored](ctx, c.client, http.MethodPost, c.of(id)+"/restore", asked)
}

// Revert undoes one turn, and keeps later edits. It goes on even if ctx ends.
func (c Checkpoints) Revert(ctx context.Context, turn string, asked protocol.Revert) (protocol.Restored, error) {
	return call[protocol.Restored](ctx, c.client, http.MethodPost, c.of(turn)+"/revert", asked)
}

// Remove deletes one for good.
func (c Checkpoints) Remove(ctx context.Context, id string) error {
	return c.client.remove(ctx, c.of(id))
}
