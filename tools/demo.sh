#!/bin/bash
# What `make run` shows: one execution in a throwaway install, its audit trail, and the check of that trail.
set -euo pipefail

unset STOCKADE_URL STOCKADE_API_KEY STOCKADE_OPERATOR_KEY
scratch=$(mktemp -d -t stockade-demo.XXXXXX)
export STOCKADE_HOME=$scratch/home

step() {
    printf '\n$ stockade %s\n' "$*"
    stockade "$@"
}
trap 'step down && rm -rf "$scratch"' EXIT

step up --detach --port 0
step run examples/hello.py
step audit events --event 'sandbox.*'
step audit export --out "$scratch/log"
step audit verify "$scratch/log"
