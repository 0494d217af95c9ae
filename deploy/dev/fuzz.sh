#!/usr/bin/env bash
# Runs every fuzz target in turn, since "go test -fuzz" takes only one.
#
#   fuzz.sh TIME PACKAGE...
set -euo pipefail

time=$1
shift
packages=$(go list "$@")
for package in $packages; do
	listing=$(go test -list '^Fuzz' "$package")
	for target in $listing; do
		[[ $target == Fuzz* ]] || continue
		echo "Fuzzing $package $target for $time"
		go test -run '^$' -fuzz "^$target\$" -fuzztime "$time" "$package"
	done
done
