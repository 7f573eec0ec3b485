name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  BASE: ${{ github.event.pull_request.base.sha || github.event.before }}

jobs:
  changes:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      services: ${{ steps.touched.outputs.services }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: List the services that this change touches
        id: touched
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --quiet --constraint constraints.txt .
          # The verdict is the other workflow's. A result that is missing still fails here.
          "$RUNNER_TEMP/venv/bin/stockade" gate --base "$BASE" --json > result.json || test -s result.json
          echo "services=$(jq --compact-output .services result.json)" >> "$GITHUB_OUTPUT"

  contracts:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: bufbuild/buf-action@v1
        with:
          setup_only: true
      - name: Services upgrade one at a time, so no contract may break
        run: buf breaking protos --against ".git#ref=$BASE,subdir=protos"

  service:
    needs: changes
    if: ${{ needs.changes.outputs.services != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        service: ${{ fromJSON(needs.changes.outputs.services) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: &debian
      image: debian:12
      # The tests make network namespaces, cgroups and FUSE mounts.
      options: --privileged --cgroupns=host
    steps:
      - &prepare
        name: Install what the checkout and the test tools need
        run: apt-get update && apt-get install --yes bzip2 ca-certificates git make python3
      - &checkout
        uses: actions/checkout@v4
        with:
          persist-credentials: false
      - &micromamba
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: make test PYTEST_ARGS="tests/$SERVICE"
        env:
          SERVICE: ${{ matrix.service }}

  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container: *debian
    steps:
      - *prepare
      - *checkout
      - *micromamba
      - run: .ci/run
