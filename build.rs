//! Links the optimised program so that it starts quickly. docs/performance.md says what that saves, and costs.

use std::{env, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    let is_static = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if is_static || !variable("TARGET").ends_with("-linux-gnu") || variable("PROFILE") != "release"
    {
        return;
    }
    // At a fixed address, nothing needs relocating.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // With the unwinder inside, the C library is the only one to load.
    let mut compiler = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    let found = compiler.arg("-print-file-name=libgcc_eh.a").output();
    let found = found.map(|found| String::from_utf8_lossy(&found.stdout).trim().to_owned());
    if let Some(unwinder) = found.ok().filter(|path| Path::new(path).is_file()) {
        println!("cargo::rustc-link-arg-bins=-Wl,--whole-archive,{unwinder},--no-whole-archive");
    }
}
