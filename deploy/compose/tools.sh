#!/usr/bin/env bash
# Installs, if missing, what the Compose test runs, with Traefik, Compose and the ACME
# server Pebble in FOLDER/bin.
#
#   tools.sh FOLDER
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/../dev/lib.sh"

[ "$(uname -s)" = Linux ] || die "The Compose test needs Linux, for a network namespace of its own."
{ have dockerd && have docker; } || die "The Compose test starts an engine of its own, and dockerd or docker is not on PATH."
{ have ip && have iptables && have openssl; } ||
	install_packages "The Compose test makes a network and certificates" iproute2 iptables openssl

folder=$(realpath -m "${1:?usage: $0 FOLDER}")
# The stand-in must be of the release that the Compose file names.
traefik=$(sed -n 's/^ *image: traefik:v//p' docker-compose.prod.yml)

if ! [[ -x $folder/bin/docker-compose && $("$folder/bin/traefik" version 2>/dev/null) == *" $traefik."* ]]; then
	verb=create
	[ -d "$folder/conda-meta" ] && verb=install
	from_conda "The Compose test takes Traefik and Compose" "Install it, or put traefik $traefik and docker-compose in $folder/bin" \
		"$verb" "$folder" "traefik=$traefik" docker-compose
fi
[ -x "$folder/bin/pebble-challtestsrv" ] ||
	GOBIN=$folder/bin CGO_ENABLED=0 go install github.com/letsencrypt/pebble/v2/cmd/...@v2.10.3
