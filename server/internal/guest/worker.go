//go:build linux

package guest

import (
	"context"

	"github.com/carrel-dev/carrel/server/internal/guest/jail"
	"github.com/carrel-dev/carrel/server/internal/link"
)

// workerRoutes has no terminal, no command and no file.
func (g *Guest) workerRoutes() map[string]handler {
	routes, runner := map[string]handler{}, &jail.Runner{Workspace: g.options.Workspace, Roots: g.options.Scratch}
	g.egressRoutes(routes, runner.SetEnv)
	resulting(routes, func(ctx context.Context, call *link.JailedCall) (any, error) { return runner.Run(ctx, *call) })
	return routes
}
