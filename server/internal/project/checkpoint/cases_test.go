//go:build linux && !full

package checkpoint

// propertyCases is how many cases each property test tries. The build tag "full" tries more.
const propertyCases = 10
