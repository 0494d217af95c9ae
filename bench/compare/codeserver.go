package main

import (
	"crypto/rand"

	"github.com/carrel-dev/carrel/bench/testserver"
)

// These settings turn off what a terminal does not need, keep code-server from
// restarting the shell, and make it draw with the DOM, as Carrel does with no GPU.
const codeServerSettings = `{
	"workbench.startupEditor": "none",
	"workbench.secondarySideBar.defaultVisibility": "hidden",
	"chat.disableAIFeatures": true,
	"terminal.integrated.enablePersistentSessions": false,
	"terminal.integrated.environmentChangesRelaunch": false,
	"terminal.integrated.shellIntegration.enabled": false,
	"terminal.integrated.gpuAcceleration": "off"
}`

const codeServerScript = `mkdir -p /tmp/data/User && echo "$SETTINGS" >/tmp/data/User/settings.json &&
exec "$0" "$@" --user-data-dir /tmp/data --disable-telemetry --disable-update-check --disable-workspace-trust /workspace`

// startCodeServer returns how to visit it, and its container.
func startCodeServer(t *measurement, c *testserver.Carrel) (pageRequest, string) {
	address, password := freeAddress(t), rand.Text()
	id := startContainer(t, c, []string{
		"--network=host", "--volume", peerPath("") + ":" + peerPath("") + ":ro",
		"--env", "PASSWORD=" + password, "--env", "SETTINGS=" + codeServerSettings, "--env", "EXTENSIONS_GALLERY={}",
	}, "sh", "-c", codeServerScript, peerPath("bin/node"), peerPath("share/code-server/out/node/entry.js"), "--bind-addr", address)
	awaitListener(t, address)
	return pageRequest{URL: "http://" + address + "/?folder=/workspace", Password: password}, id
}
