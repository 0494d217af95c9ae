#!/usr/bin/env bash
# Builds the last release, with its own guest and web pages, and prints the path
# of its binary. The upgrade tests run it. The binary is kept in .dev/tools,
# beside prune-receipts, which prunes with the release's code.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=deploy/dev/lib.sh
. deploy/dev/lib.sh

readonly commit=29f8e19
binary=$PWD/.dev/tools/carrel-$commit/carrel
mkdir -p "${binary%/*}"
# Several tests ask at once, and only the first needs to build.
if have flock; then
	exec 9>"$binary.lock"
	flock 9
fi
if [ ! -x "$binary" ]; then
	git cat-file -e "$commit^{commit}" 2>/dev/null ||
		die "The upgrade tests build the commit $commit, which this checkout lacks." "Run 'git fetch --unshallow', then try again."
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	git archive "$commit" | tar -xC "$work"
	MAKEFLAGS='' make -C "$work" build VERSION="$commit" >&2 9>&-
	mkdir "$work/server/cmd/prune-receipts"
	cp security-tests/testdata/prune-receipts.go.txt "$work/server/cmd/prune-receipts/main.go"
	CGO_ENABLED=0 go build -C "$work" -trimpath -o "${binary%/*}" ./server/cmd/prune-receipts
	cp "$work/bin/carrel" "$binary.part"
	mv "$binary.part" "$binary"
fi
echo "$binary"
