#!/usr/bin/env bash
# Runs promtool: the one on PATH, else Debian's, unpacked into .dev/tools. Installing
# its package could start a Prometheus server.
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/../dev/lib.sh"

have promtool && exec promtool "$@"
tool=$PWD/.dev/tools/promtool
if [ ! -x "$tool" ]; then
	uses_apt || die "The alert rules are checked with promtool." "Install Prometheus with your package manager, then try again."
	apt-cache show prometheus >/dev/null 2>&1 || as_root apt-get -q update >&2
	scratch=$(mktemp -d)
	chmod 777 "$scratch" # apt downloads as a user of its own.
	(cd "$scratch" && { apt-get -q download promtool 2>/dev/null || apt-get -q download prometheus; } >&2 && dpkg-deb -x ./*.deb .)
	install -D "$scratch/usr/bin/promtool" "$tool"
	rm -r "$scratch"
fi
exec "$tool" "$@"
