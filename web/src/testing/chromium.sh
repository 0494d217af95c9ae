#!/bin/sh
# Runs $CHROMIUM with $DISABLE_FEATURES added to the features that Playwright disables.
# A second --disable-features flag would replace Playwright's list, which keeps the browser off the network.
for arg; do
	shift
	case $arg in --disable-features=*) arg=$arg,$DISABLE_FEATURES ;; esac
	set -- "$@" "$arg"
done
exec "$CHROMIUM" "$@"
