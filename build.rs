//! Links the optimised program so that it starts quickly. docs/performance.md says what that saves, and costs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

/// The functions that `stockade run` calls. `scripts/start-order` writes it.
const ORDER: &str = "packaging/start-order.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={ORDER}");
    let is_static = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if is_static || !variable("TARGET").ends_with("-linux-gnu") || variable("PROFILE") != "release"
    {
        return Ok(());
    }
    let out = PathBuf::from(variable("OUT_DIR"));
    let (script, trial) = (out.join("start-order.ld"), out.join("trial.rs"));
    // Another compiler or lockfile changes the hash that ends a name. Without it, a generic function's unused copies match too.
    let order = fs::read_to_string(ORDER)?;
    let hashed = order.lines().filter(|name| name.starts_with("_ZN"));
    let loose = hashed.filter_map(|name| Some(format!("{}17h*", name.rsplit_once("17h")?.0)));
    let mut names = Vec::from_iter(order.lines().map(String::from).chain(loose));
    names.dedup();
    let sections = String::from_iter(names.iter().map(|name| format!("*(.text*.{name})\n")));
    fs::write(
        &script,
        format!("SECTIONS {{ .text.start : {{\n{sections}}} }} INSERT BEFORE .text;\n"),
    )?;
    fs::write(&trial, "fn main() {}")?;
    let savings = [
        // At a fixed address, nothing needs relocating.
        "-no-pie".into(),
        // With the unwinder inside, the C library is the only one to load.
        "-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive".into(),
        // With those functions side by side, far fewer pages are mapped.
        format!("-T{}", script.display()),
    ];
    // Not every linker takes each of them, and the program is right without.
    for argument in savings.iter().filter(|argument| links(&trial, argument)) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}

/// Whether a program links with this argument, by the linker and flags that cargo will use.
fn links(source: &Path, argument: &str) -> bool {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .arg(source)
        .args([
            "--out-dir",
            &variable("OUT_DIR"),
            "--target",
            &variable("TARGET"),
        ])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(flags.split('\x1f').filter(|flag| !flag.is_empty()))
        .arg(format!("-Clink-arg={argument}"));
    rustc
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
