//! Runs a command with the proxy's variables, and prints each decision.
//!
//!     cargo run -p stockade-egress --example proxied -- example.com -- curl -sI https://example.org
//!
//! There is no sandbox here, so the command is free to ignore the proxy.

use std::process::Command;

use stockade_egress::{Egress, HostRules, UpstreamProxy};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let hosts = arguments.by_ref().take_while(|argument| argument != "--");
    let rules = hosts
        .map(|host| host.parse())
        .collect::<Result<HostRules, _>>()?;
    let program = arguments
        .next()
        .ok_or("usage: proxied HOST... -- COMMAND...")?;

    let mut egress = Egress::new(rules)
        .always_proxy(true)
        .upstream_proxy(UpstreamProxy::from_vars(std::env::vars_os())?);
    let listeners = egress.bind_on_host()?;
    let variables = egress.variables();
    let running = egress.start(listeners)?;
    Command::new(program)
        .args(arguments)
        .envs(variables)
        .status()?;
    for decision in running.finish().decisions {
        eprintln!("{decision}");
    }
    Ok(())
}
