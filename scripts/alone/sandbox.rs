use stockade_sandbox::{Policy, Sandbox};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sandbox = Sandbox::start(&Policy::new("src"))?;
    let can_read = |path| sandbox.command("cat").arg(path).output();
    assert!(can_read("main.rs")?.exit.success());
    assert!(!can_read("../Cargo.toml")?.exit.success());
    Ok(())
}
