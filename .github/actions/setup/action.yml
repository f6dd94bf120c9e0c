name: Set up
description: Selects the minimum Rust version, and lets an ordinary user make namespaces
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' Cargo.toml)
        rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
        echo "RUSTUP_TOOLCHAIN=$version" >>"$GITHUB_ENV"
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
