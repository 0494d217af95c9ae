//go:build linux

package guest

func (g *Guest) fileRoutes(routes map[string]handler) {}
