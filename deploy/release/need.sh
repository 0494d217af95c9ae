#!/usr/bin/env bash
# Installs, if missing, the tools that the tests of a release use.
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/../dev/lib.sh"

missing=()
for pair in dpkg-deb:dpkg git:git lintian:lintian systemd-analyze:systemd fish:fish zsh:zsh; do
	have "${pair%:*}" || missing+=("${pair#*:}")
done
[ -e /usr/share/bash-completion/bash_completion ] || missing+=(bash-completion)
((${#missing[@]} == 0)) || install_packages "The tests check the package, its units and its completions" "${missing[@]}"
