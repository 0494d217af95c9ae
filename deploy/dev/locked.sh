#!/bin/sh
# Runs a command while it holds the checkout's build lock. Where there is no
# flock, as on macOS, it just runs it.
set -eu
command -v flock >/dev/null || exec "$@"
mkdir -p .dev
exec flock --close .dev/build.lock "$@"
