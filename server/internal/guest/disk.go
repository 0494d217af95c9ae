//go:build linux

package guest

import (
	"context"
	"sync"

	"github.com/carrel-dev/carrel/server/internal/guest/diskusage"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (g *Guest) areas() diskusage.Areas {
	areas := diskusage.Areas{{Name: "/workspace", Dir: g.options.Workspace}}
	if home := g.options.Home; home != "" && home != g.options.Workspace {
		areas = append(areas, diskusage.Area{Name: home, Dir: home})
	}
	return areas
}

// helperRoutes are all that a helper answers. None of them starts a program.
func (g *Guest) helperRoutes() map[string]handler {
	routes := map[string]handler{}
	resulting(routes, func(ctx context.Context, m *link.Measure) (any, error) { return g.areas().Measure(ctx, m.Path) })
	resulting(routes, func(ctx context.Context, m *link.DeletePath) (any, error) { return nil, g.areas().Purge(ctx, m.Path) })
	g.snapshotRoutes(routes)
	return routes
}

// heldRoute answers what the limits on the disk need of the sandbox itself.
func (g *Guest) heldRoute(routes map[string]handler) {
	var turn sync.Mutex // It takes one of the guest's few threads.
	resulting(routes, func(ctx context.Context, _ *link.MeasureOpenDeleted) (any, error) {
		turn.Lock()
		defer turn.Unlock()
		return link.OpenDeleted{Size: g.areas().OpenDeleted(ctx)}, nil
	})
	resulting(routes, func(context.Context, *link.SuspendPrograms) (any, error) {
		if g.options.Halt != nil {
			g.options.Halt()
		}
		return nil, nil //nolint:nilnil // It has no result.
	})
	resulting(routes, func(context.Context, *link.ReadCPUTime) (any, error) {
		total, known := g.options.Cgroup.CPUTime()
		if !known {
			return nil, protocol.Errorf(protocol.CodeUnavailable, "The sandbox cannot read its processor time.")
		}
		return link.CPUTime{Total: total}, nil
	})
}
