#!/bin/sh
# Starts Chromium as `nobody`, for a bot that is root: Chromium has no sandbox for root.
chown -R 65534:65534 "$HOME" && exec setpriv --reuid 65534 --regid 65534 --clear-groups "$CHROMIUM" "$@"
