name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: ci-${{ github.head_ref || github.sha }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: sudo env "PATH=$PATH" "RUSTUP_HOME=$(rustup show home)" "RUSTUP_TOOLCHAIN=$RUSTUP_TOOLCHAIN" .ci/run

  packages:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The program is installed from a clone of this one, and cargo cannot fetch from a shallow one.
          fetch-depth: 0
      - uses: ./.github/actions/setup
      - run: scripts/release-check

  targets:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: rustup target add aarch64-unknown-linux-gnu aarch64-apple-darwin
      - run: scripts/cross-check

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: scripts/tool cargo-deny --locked --workspace check advisories

  semver:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: ./.github/actions/setup
      - name: Compare the libraries with the last release
        run: |
          release=$(git tag --list 'v*' --merged HEAD --sort=-version:refname | head -n 1)
          if [[ $release ]]; then
            scripts/tool cargo-semver-checks semver-checks --workspace --exclude stockade --baseline-rev "$release"
          else
            echo "::notice::No release is tagged, so there is no API to compare with."
          fi
