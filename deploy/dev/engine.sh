#!/usr/bin/env bash
# Prints the address of a running Docker engine: the machine's own if this user
# can reach one, else a private one that it installs and starts.
#
#   engine.sh [stop]
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=deploy/dev/lib.sh
. "$here/lib.sh"

private=unix://$run_dir/docker.sock

use_if_answers() {
	if answers "$1"; then
		echo "$1"
		exit
	fi
}

# The order is that of server/internal/sandbox/docker/engine, so carrel finds the same one.
use_existing() {
	if have docker; then
		use_if_answers "$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null)"
	fi
	local socket
	for socket in /var/run/docker.sock "${XDG_RUNTIME_DIR:-/run/user/$(id -u)}/docker.sock" \
		"${HOME:-}"/.docker/{run,desktop}/docker.sock "${private#unix://}"; do
		use_if_answers "unix://$socket"
	done
}

install_engine() {
	local packages=(docker.io curl "${bootstrap_packages[@]}")
	# With AppArmor on, the engine starts no container without its parser.
	if grep -qs Y /sys/module/apparmor/parameters/enabled; then
		packages+=(apparmor)
	fi
	install_packages "No Docker engine was found" "${packages[@]}"
	if [ -d /run/systemd/system ]; then
		say "Turning off the system-wide engine that the package has just started."
		as_root systemctl disable --now docker.service docker.socket >&2
	fi
}

if [ "${1:-}" = stop ]; then
	if [ -e "$run_dir/docker.pid" ]; then
		as_root "$here/dockerd.sh" stop
	else
		say "The private Docker engine is not running."
	fi
	exit
fi

case ${DOCKER_HOST:-} in
"") use_existing ;;
"$private") use_if_answers "$private" ;;
unix://*)
	use_if_answers "$DOCKER_HOST"
	die "No engine answers at DOCKER_HOST=$DOCKER_HOST. Start it, or unset DOCKER_HOST."
	;;
*) die "DOCKER_HOST must be a unix:// socket on this machine, because sandboxes mount its folders." ;;
esac

uses_apt || die "No Docker engine answers this user." \
	"Install and start Docker Engine (Linux) or Docker Desktop (macOS), check that 'docker version' works, then try again."

if ! have dockerd; then
	install_engine
elif [ -e /sys/class/net/docker0 ]; then
	# An engine that starts with no bridge deletes docker0, whoever made it.
	die "This machine has its own Docker engine, but it does not answer $(id -un)." \
		"If it is stopped: sudo systemctl start docker" \
		"If it runs: sudo usermod -aG docker $(id -un), then log in again."
fi
say "Starting a private Docker engine, as root, with its data in $data_dir." \
	"Its socket goes to $(id -un), and whoever holds it can act as root. 'make engine-stop' stops it."
as_root "$here/dockerd.sh" start "$(id -u)"
echo "$private"
