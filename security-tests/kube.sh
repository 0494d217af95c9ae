#!/usr/bin/env bash
# Makes sure of kube-apiserver and etcd, and prints their folder.
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/../deploy/dev/lib.sh"

folder=$(realpath -m "$(dirname "$0")/../.dev/tools/kube")
if ! [[ -x $folder/bin/kube-apiserver && -x $folder/bin/etcd ]]; then
	have micromamba || die "The test of the kubectl pack takes kube-apiserver and etcd from conda-forge, and micromamba is not on PATH." \
		"Install it, or put the two in $folder/bin, then try again."
	micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge kubernetes-server etcd >&2
fi
echo "$folder/bin"
