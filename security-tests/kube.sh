#!/usr/bin/env bash
# Installs kube-apiserver and etcd if they are missing, and prints their folder.
set -euo pipefail
# shellcheck source=deploy/dev/lib.sh
. "$(dirname "$0")/../deploy/dev/lib.sh"

folder=$(realpath -m "$(dirname "$0")/../.dev/tools/kube")
if ! [[ -x $folder/bin/kube-apiserver && -x $folder/bin/etcd ]]; then
	from_conda "The test of the kubectl pack takes kube-apiserver and etcd" "Install it, or put the two in $folder/bin" \
		create "$folder" kubernetes-server etcd
fi
echo "$folder/bin"
