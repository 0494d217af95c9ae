package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Checkpoints gives access to the checkpoints of a session's project.
type Checkpoints struct {
	client *Client
	path   string
}

// Checkpoints returns the checkpoints of a session's project. It makes no request.
func (c *Client) Checkpoints(session string) Checkpoints {
	return Checkpoints{c, sessionPath(session) + "/checkpoints"}
}

func (c Checkpoints) pathOf(id string) string { return c.path + "/" + segment(id) }

// List returns up to limit checkpoints, newest first. If before is an id, it returns only older checkpoints.
func (c Checkpoints) List(ctx context.Context, before string, limit int) (protocol.Timeline, error) {
	query := url.Values{"before": {before}, "limit": {strconv.Itoa(limit)}}
	return call[protocol.Timeline](ctx, c.client, http.MethodGet, c.path+"?"+query.Encode(), nil)
}

// New takes a checkpoint.
func (c Checkpoints) New(ctx context.Context, req protocol.NewCheckpoint) (protocol.Checkpoint, error) {
	return call[protocol.Checkpoint](ctx, c.client, http.MethodPost, c.path, req)
}

// Detail returns a checkpoint and the paths that it skipped.
func (c Checkpoints) Detail(ctx context.Context, id string) (protocol.CheckpointDetail, error) {
	return call[protocol.CheckpointDetail](ctx, c.client, http.MethodGet, c.pathOf(id), nil)
}

// Changes lists the paths that differ between two checkpoints.
func (c Checkpoints) Changes(ctx context.Context, from, to string) (protocol.CheckpointChanges, error) {
	return call[protocol.CheckpointChanges](ctx, c.client, http.MethodGet, c.pathOf(from)+"/changes?"+url.Values{"to": {to}}.Encode(), nil)
}

// Diff returns what is at a path in each of two checkpoints.
func (c Checkpoints) Diff(ctx context.Context, from, to, path string) (protocol.GitDiff, error) {
	query := url.Values{"to": {to}, "path": {path}}
	return call[protocol.GitDiff](ctx, c.client, http.MethodGet, c.pathOf(from)+"/diff?"+query.Encode(), nil)
}

// Restore restores the given paths, or the whole project if none is given. The server finishes it even if ctx ends.
func (c Checkpoints) Restore(ctx context.Context, id string, paths ...string) (protocol.Restored, error) {
	return c.RestoreWith(ctx, id, protocol.Restore{Paths: paths})
}

// RestoreWith is Restore with options, such as a dry run.
func (c Checkpoints) RestoreWith(ctx context.Context, id string, asked protocol.Restore) (protocol.Restored, error) {
	return call[protocol.Restored](ctx, c.client, http.MethodPost, c.pathOf(id)+"/restore", asked)
}

// Revert undoes one turn, and keeps later edits. The server finishes it even if ctx ends.
func (c Checkpoints) Revert(ctx context.Context, turn string, asked protocol.Revert) (protocol.Restored, error) {
	return call[protocol.Restored](ctx, c.client, http.MethodPost, c.pathOf(turn)+"/revert", asked)
}

// Remove deletes a checkpoint permanently.
func (c Checkpoints) Remove(ctx context.Context, id string) error {
	return c.client.remove(ctx, c.pathOf(id))
}
