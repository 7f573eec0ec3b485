# Make the job `gate` a required check. docs/change-gate.md says how to use this file in another repository.
name: Change gate

on:
  pull_request:
    types: [opened, edited, reopened, synchronize]
  pull_request_review:
    types: [submitted, dismissed]
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    env:
      BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
      HEAD: ${{ github.event.pull_request.head.sha || github.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ env.HEAD }}
          fetch-depth: 0
          persist-credentials: false

      # From the base, so that a change is never judged by its own version of the gate.
      - name: Install the gate
        env:
          SOURCE: ${{ vars.STOCKADE_SOURCE }}
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" "$BASE"
          cd "$RUNNER_TEMP"
          python3 -m venv venv
          venv/bin/pip install --quiet "${SOURCE:-./base}"

      - name: Fetch the pull request's text and reviews
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          repo="repos/$GITHUB_REPOSITORY"
          number=${NUMBER:-$(gh api "$repo/commits/$HEAD/pulls" --jq '.[0].number // empty')}
          : > "$RUNNER_TEMP/description"
          echo '[]' > "$RUNNER_TEMP/reviews"
          if [ -n "$number" ]; then
            gh api "$repo/pulls/$number" --jq '.body // ""' > "$RUNNER_TEMP/description"
            gh api --paginate --slurp "$repo/pulls/$number/reviews" > "$RUNNER_TEMP/reviews"
            # A squash leaves the commit that was approved out of the branch.
            git -c credential.helper='!gh auth git-credential' fetch --quiet origin "refs/pull/$number/head"
          fi

      - name: Judge the change
        run: >-
          "$RUNNER_TEMP/venv/bin/stockade" gate --base "$BASE" --head "$HEAD"
          --description "$RUNNER_TEMP/description" --reviews "$RUNNER_TEMP/reviews"
          --log "$RUNNER_TEMP/gate.jsonl"

      - name: Keep the result
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: gate-${{ env.HEAD }}
          path: ${{ runner.temp }}/gate.jsonl
          overwrite: true
