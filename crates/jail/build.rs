//! Compiles the init (`init/`) into a small static program that the library embeds.

use std::{env, ffi::OsString, path::PathBuf, process::Command};

// Never compiled here: the declaration lets `cargo fmt` find the init.
#[cfg(any())]
#[path = "init/main.rs"]
mod init;

fn main() {
    println!("cargo::rerun-if-changed=init");
    println!("cargo::rerun-if-changed=src/wire.rs");
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return;
    }
    let arch = variable("CARGO_CFG_TARGET_ARCH");
    assert!(
        arch == "x86_64" || arch == "aarch64",
        "stockade-jail supports Linux on x86_64 and aarch64, not on {arch:?}"
    );

    // Under `cargo clippy` the wrapper is the linter, so the init is linted too.
    let wrapper = env::var_os("RUSTC_WORKSPACE_WRAPPER").filter(|wrapper| !wrapper.is_empty());
    let mut rustc = Command::new(wrapper.clone().unwrap_or_else(|| variable("RUSTC")));
    if wrapper.is_some() {
        rustc.arg(variable("RUSTC"));
    }
    rustc
        .args([
            "init/main.rs",
            "--crate-name=stockade_init",
            "--edition=2024",
        ])
        .args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"])
        .args(["-Crelocation-model=static"])
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("init"));

    // The init needs no C library, so the toolchain's own linker serves for any target.
    let linker = env::var_os("RUSTC_LINKER");
    if linker.is_none() && variable("TARGET") != variable("HOST") {
        rustc.args(["-Clinker=rust-lld", "-Clinker-flavor=ld.lld"]);
    } else {
        rustc.args(["-Clink-args=-nostartfiles -nostdlib -static"]);
        if let Some(linker) = linker {
            let mut flag = OsString::from("-Clinker=");
            flag.push(linker);
            rustc.arg(flag);
        }
    }
    let status = rustc.status().expect("the Rust compiler starts");
    assert!(status.success(), "the sandbox's init did not compile");
}

fn variable(name: &str) -> OsString {
    env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name} for build scripts"))
}
