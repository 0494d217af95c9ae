#!/usr/bin/env bash
# Installs, if missing, what the tests need to start engines of their own.
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/../deploy/dev/lib.sh"

have dockerd || die "These tests start Docker engines of their own, and dockerd is not on this machine." \
	"Install Docker Engine, then try again."
have docker || install_packages "The tests copy an image with the docker command" docker-cli
have runsc || install_packages "A test runs a sandbox in gVisor" runsc
