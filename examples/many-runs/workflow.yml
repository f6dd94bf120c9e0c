# For your own repository, with run-task, verify-all and trust.toml in ci/. See docs/many-runs.md.
name: Agent tasks
on: workflow_dispatch
permissions:
  contents: read

jobs:
  prepare:
    runs-on: ubuntu-24.04
    outputs:
      tasks: ${{ steps.list.outputs.tasks }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: list
        run: echo "tasks=$(basename --suffix .md tasks/*.md | jq --raw-input . | jq --slurp --compact-output .)" >>"$GITHUB_OUTPUT"
      - run: cargo install --locked --root "$RUNNER_TEMP" --git "$URL" --rev "$COMMIT" stockade
        env:
          URL: ${{ vars.STOCKADE_GIT_URL }}
          COMMIT: ${{ vars.STOCKADE_COMMIT }}
      - uses: actions/upload-artifact@v4
        with:
          name: stockade
          path: ${{ runner.temp }}/bin/stockade

  run:
    needs: prepare
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      max-parallel: 8
      matrix:
        task: ${{ fromJSON(needs.prepare.outputs.tasks) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: stockade
          path: ${{ runner.temp }}
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: |
          sudo install "$RUNNER_TEMP/stockade" /usr/local/bin
          npm install --global @agentclientprotocol/claude-agent-acp@0.101.0
      - run: >-
          ci/run-task "$RUNNER_TEMP/out" "$TASK" claude --permissions allow-all
          --setup 'npm ci' --setup-host @npm --check 'npm test' --frozen /test
        env:
          TASK: ${{ matrix.task }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          SIGNING_KEY: ${{ secrets.STOCKADE_SIGNING_KEY }}
      - uses: actions/upload-artifact@v4
        with:
          name: run-${{ matrix.task }}
          path: ${{ runner.temp }}/out

  verify:
    needs: run
    # A job that broke must show as a missing receipt.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: ${{ runner.temp }}/out
          merge-multiple: true
      - run: |
          sudo install "$RUNNER_TEMP/out/stockade" /usr/local/bin
          ci/verify-all "$RUNNER_TEMP/out" ci/trust.toml
