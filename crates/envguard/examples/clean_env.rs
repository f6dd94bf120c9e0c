//! Runs `env` with the base and the variables named as arguments, and lists what was left out.
//!
//!     cargo run -p stockade-envguard --example clean_env -- 'CARGO_*' GREETING=hello

use std::process::Command;

use stockade_envguard::{EnvPolicy, ParentEnv};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut policy = EnvPolicy::new();
    for argument in std::env::args().skip(1) {
        policy = policy.pass(argument.parse()?);
    }
    let child = policy.build(&ParentEnv::ambient())?.without_credentials();
    for (name, reason) in child.dropped() {
        eprintln!("dropped {}: {reason}", name.display());
    }
    child.apply(&mut Command::new("env")).status()?;
    Ok(())
}
