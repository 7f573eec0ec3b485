#!/bin/bash
# step.sh TITLE COMMAND...: runs one step of the set-up. Its output is shown in full only if it fails.
set -u
title=$1
shift
log=$(mktemp -t stockade-step.XXXXXX)
ticker=
trap 'rm -f "$log"; [ -z "$ticker" ] || kill "$ticker" 2>/dev/null' EXIT

if [ -t 1 ]; then
    while sleep 0.5; do
        line="$title ($SECONDS s) $(tail -n 1 "$log" | tr -cd '[:print:]')"
        printf '\r\033[K%s' "${line:0:79}"
    done &
    ticker=$!
else
    echo "$title ..."
fi

"$@" >"$log" 2>&1
status=$?

if [ -n "$ticker" ]; then
    kill "$ticker" && wait "$ticker" 2>/dev/null
    ticker=
    printf '\r\033[K'
fi
if [ "$status" = 0 ]; then
    echo "$title: done ($SECONDS s)"
else
    cat "$log" >&2
    echo "$title: failed. The command was: $*" >&2
fi
exit "$status"
