//go:build linux && full

package checkpoint

const propertyCases = 20
