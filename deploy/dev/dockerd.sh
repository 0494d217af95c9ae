#!/usr/bin/env bash
# Runs the private Docker engine. It has no bridge and no firewall rules, so it
# changes nothing in the machine's network. Needs root.
#
#   dockerd.sh start UID    start it if need be, and give its socket to UID
#   dockerd.sh stop
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/lib.sh"

socket=$run_dir/docker.sock
pid_file=$run_dir/docker.pid
log=$data_dir/dockerd.log

# A pid file outlives a killed engine, and its number may since have gone to
# another process, so the command line decides.
running() {
	pid=$(cat "$pid_file" 2>/dev/null) && grep -qsaF -- "--pidfile=$pid_file" "/proc/$pid/cmdline"
}

launch() {
	rm -f "$pid_file" "$socket" "$run_dir"/exec/containerd/containerd{.pid,.sock,.sock.ttrpc,-debug.sock}
	echo '{}' >"$run_dir/daemon.json"
	setsid dockerd \
		--config-file="$run_dir/daemon.json" --pidfile="$pid_file" --host="unix://$socket" --group=root \
		--data-root="$data_dir/docker" --exec-root="$run_dir/exec" \
		--containerd-namespace=carrel-dev --containerd-plugins-namespace=carrel-dev-plugins \
		--bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false \
		</dev/null >"$log" 2>&1 9>&- &
	pid=$!
}

start() {
	running || launch
	await_engine "unix://$socket" "$pid" "$log" "The private Docker engine did not start. Its whole log is $log."
	chown "$1" "$socket"
}

stop() {
	if ! running; then
		say "The private Docker engine is not running."
		return
	fi
	kill "$pid"
	local deadline=$((SECONDS + 60))
	while running; do
		((SECONDS < deadline)) || die "The private Docker engine (pid $pid) is still stopping. Its log is $log."
		sleep 0.2
	done
	# An engine mounts its data folder on itself, and a killed one leaves that behind.
	umount "$data_dir/docker" 2>/dev/null || true
	say "Stopped the private Docker engine. Its images stay in $data_dir."
}

umask 022
cd /
mkdir -p "$run_dir" "$data_dir"
(umask 077 && touch "$run_dir/lock")
exec 9>"$run_dir/lock"
flock 9
case ${1:-} in
start) start "${2:?start needs the uid that will use the engine}" ;;
stop) stop ;;
*) die "usage: $0 start UID | stop" ;;
esac
