#!/usr/bin/env bash
# Installs, if missing, what the benchmark runs beside Carrel, with ttyd, Traefik and
# code-server in FOLDER/bin.
#
#   peers.sh FOLDER
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/../deploy/dev/lib.sh"

[ "$(uname -s)" = Linux ] || die "The benchmark needs Linux, where it can see the containers' processes."
have docker || install_packages "ttyd is measured over the docker command" docker-cli

folder=$(realpath -m "${1:?usage: $0 FOLDER}")
peers=(ttyd=1.7.7 code-server=4.114 "traefik=$(sed -n 's/^ *image: traefik:v//p' docker-compose.prod.yml)")

if [ "$(cat "$folder/peers" 2>/dev/null)" != "${peers[*]}" ]; then
	from_conda "The benchmark takes its peers" "Install it" create "$folder" "${peers[@]}"
	echo "${peers[*]}" >"$folder/peers"
fi
