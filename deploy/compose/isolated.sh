#!/usr/bin/env bash
# Runs a command, as root, beside a new Docker engine in a network namespace of
# their own. Bridges, firewall rules and ports 80 and 443 exist only there, and
# nothing in it can reach another machine.
#
# The engine has the sandbox image, copied from the one at DOCKER_HOST, and a
# stand-in for Traefik's: that image with the binary in TOOLS.
#
#   isolated.sh TOOLS COMMAND...
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/../dev/lib.sh"

if [ "${1:-}" != --inside ]; then
	(($# > 1)) || die "usage: $0 TOOLS COMMAND..."
	as_root env -i PATH="$1:$PATH" DOCKER_HOST="$DOCKER_HOST" CARREL_BIN="$CARREL_BIN" \
		${CHROMIUM:+CHROMIUM="$CHROMIUM"} ${SCREENSHOTS:+SCREENSHOTS="$SCREENSHOTS"} \
		unshare --net --mount "$0" --inside "$@"
	exit
fi
tools=$2
shift 2

# Only a new namespace has its loopback down.
[ -z "$(ip link show up)" ] || die "This is not a new network namespace."
ip link set lo up
# The host's address, as clients and containers know it. The range is for documentation.
ip address add 192.0.2.1/32 dev lo

work=$(mktemp -d /tmp/carrel-compose.XXXXXX)
mkdir "$work/home"
echo '{}' >"$work/daemon.json"
outer=$DOCKER_HOST
export HOME=$work/home DOCKER_HOST=unix://$work/docker.sock COMPOSE_TEST_HOST=192.0.2.1

setsid dockerd --config-file="$work/daemon.json" --pidfile="$work/docker.pid" --host="$DOCKER_HOST" --group=root \
	--data-root="$work/data" --exec-root="$work/exec" \
	--containerd-namespace=carrel-compose --containerd-plugins-namespace=carrel-compose-plugins \
	</dev/null >"$work/dockerd.log" 2>&1 &
engine=$!

finish() {
	if kill "$engine" 2>/dev/null; then wait "$engine" || true; fi
	umount "$work/exec/netns/default" 2>/dev/null || true
	rm -rf --one-file-system "$work"
	[ ! -d web/test-results ] || chown -R --reference=web web/test-results
}
trap finish EXIT
trap 'exit 1' INT TERM

await_engine "$DOCKER_HOST" "$engine" "$work/dockerd.log" "The engine of the Compose test did not start."

docker --host "$outer" save carrel-sandbox:latest | docker load --quiet >&2
docker create --name stand-in carrel-sandbox:latest true >&2
docker cp --follow-link "$tools/traefik" stand-in:/usr/local/bin/traefik
docker commit stand-in "$(sed -n 's/^ *image: \(traefik:\)/\1/p' docker-compose.prod.yml)" >&2
docker rm stand-in >&2
"$@"
