package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/carrel-dev/carrel/server/protocol"
)

// DiskUse measures a session's project, and lists the largest entries of a folder such as
// /workspace/build. With no folder it lists the project and its home. Like FreeDisk, it
// works while the session is paused or stopped.
func (c *Client) DiskUse(ctx context.Context, id, folder string) (protocol.DiskUse, error) {
	return call[protocol.DiskUse](ctx, c, http.MethodGet, sessionPath(id)+"/disk?path="+url.QueryEscape(folder), nil)
}

// FreeDisk deletes a file or a folder, and then measures the folder that held it.
func (c *Client) FreeDisk(ctx context.Context, id, path string) (protocol.DiskUse, error) {
	return call[protocol.DiskUse](ctx, c, http.MethodDelete, sessionPath(id)+"/disk?path="+url.QueryEscape(path), nil)
}
