package client

import (
	"context"
	"net/http"

	"github.com/carrel-dev/carrel/server/protocol"
)

// Preview returns a single-use link to a port of a running session. The access
// that it gives ends with this client's credential.
func (c *Client) Preview(ctx context.Context, id string, req protocol.NewPreview) (protocol.PreviewLink, error) {
	return call[protocol.PreviewLink](ctx, c, http.MethodPost, sessionPath(id)+"/previews", req)
}
