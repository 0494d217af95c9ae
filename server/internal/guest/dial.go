//go:build linux

package guest

func (g *Guest) dialRoutes(routes map[string]handler) {}
