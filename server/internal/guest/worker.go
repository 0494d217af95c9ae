//go:build linux

package guest

import (
	"encoding/json"

	"github.com/carrel-dev/carrel/server/internal/guest/jail"
	"github.com/carrel-dev/carrel/server/internal/link"
)

// workerRoutes has no terminal, no command and no file.
func (g *Guest) workerRoutes() map[string]handler {
	routes, runner := map[string]handler{}, &jail.Runner{Workspace: g.options.Workspace, Roots: g.options.Scratch}
	g.egressRoutes(routes, runner.SetEnv)
	streaming(routes, func(_ *link.RunJailed, stream *link.Stream) {
		var text []byte
		frame, err := stream.Next()
		for ; err == nil && len(frame.Data) > 0; frame, err = stream.Next() {
			text = append(text, frame.Data...)
		}
		var call link.JailedCall
		if err == nil {
			err = json.Unmarshal(text, &call)
		}
		if err != nil {
			stream.Reply(nil, err)
			return
		}
		stream.Reply(runner.Run(stream.Context(), call))
	})
	return routes
}
