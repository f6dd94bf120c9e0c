name: Nightly
on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:
  workflow_call:
permissions:
  contents: read

jobs:
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: scripts/tool cargo-deny --locked --workspace check advisories

  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: scripts/fuzz 300
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: fuzz-findings
          path: fuzz/artifacts

  large-tree:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: "cargo test --locked --test it stated_limits:: -- --include-ignored"

  kernels:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # scripts/kernels needs Debian 12.
    container: rust:1-bookworm
    strategy:
      fail-fast: false
      matrix:
        kernel: ["6.1", "6.12"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: |
          apt-get update
          apt-get install --yes qemu-system-x86 bubblewrap dbus-user-session e2fsprogs gcc git iproute2 systemd
      - run: scripts/kernels ${{ matrix.kernel }}
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kernel-${{ matrix.kernel }}
          path: target/kernels
