# shellcheck shell=bash disable=SC2034
# Sourced by the scripts beside it. Messages go to standard error, which
# leaves standard output to a script's result.

readonly run_dir=/run/carrel-dev data_dir=/var/lib/carrel-dev
readonly bootstrap_packages=(mmdebstrap debian-archive-keyring uidmap)

# An ordinary user's PATH on Debian lacks the folders that dockerd is in.
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

say() { printf '%s\n' "$@" >&2; }

die() {
	say "$@"
	exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

uses_apt() { [ -f /etc/debian_version ] && have apt-get; }

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif have sudo; then
		sudo "$@"
	else
		die "This step needs root, and sudo is not installed. Run it as root, then try again:" "  $*"
	fi
}

# install_packages REASON PACKAGE... installs with apt, or stops and says what
# to install.
install_packages() {
	local reason=$1
	shift
	uses_apt || die "$reason." "Install $* with your package manager, then try again."
	say "$reason." "Installing with apt-get, as root: $*"
	local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
	as_root "${apt[@]}" update >&2 || say "apt-get update failed; trying the package lists that are here."
	as_root "${apt[@]}" install -y --no-install-recommends "$@" >&2
}

# from_conda REASON ADVICE VERB FOLDER PACKAGE... runs micromamba's create or
# install on conda-forge alone, or stops and says what to do.
from_conda() {
	local reason=$1 advice=$2 verb=$3 folder=$4
	shift 4
	have micromamba || die "$reason from conda-forge, and micromamba is not on PATH." "$advice, then try again."
	say "Installing $* in $folder"
	micromamba "$verb" --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@" >&2
}

# answers HOST succeeds if an engine answers this user at that unix:// address.
answers() {
	[ -S "${1#unix://}" ] || return 1
	if have curl; then
		curl -q -fs -o /dev/null --noproxy '*' --max-time 10 --unix-socket "${1#unix://}" http://localhost/_ping
	else
		docker -H "$1" version >/dev/null 2>&1
	fi
}

# await_engine HOST PID LOG FAILURE waits until an engine that was just started
# answers, or stops with the end of its log.
await_engine() {
	local deadline=$((SECONDS + 120))
	until answers "$1"; do
		if ! kill -0 "$2" 2>/dev/null || ((SECONDS > deadline)); then
			tail -n 15 "$3" >&2
			die "$4"
		fi
		sleep 0.2
	done
}
