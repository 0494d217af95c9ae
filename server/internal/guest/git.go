//go:build linux

package guest

func (g *Guest) gitRoutes(routes map[string]handler) {}
