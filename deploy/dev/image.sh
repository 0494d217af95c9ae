#!/usr/bin/env bash
# Builds the default sandbox image on DOCKER_HOST, unless it is up to date.
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/lib.sh"

# With empty settings, the developer's own proxy.docker_host cannot lead elsewhere.
build() {
	CGO_ENABLED=0 CARREL_CONFIG=/dev/null go run -trimpath ./server/cmd/carrel image build --if-stale >&2
}

build && exit
if have mmdebstrap || ! uses_apt; then
	exit 1
fi
install_packages "Where no registry is in reach, the base image is made from Debian's packages" "${bootstrap_packages[@]}"
build
