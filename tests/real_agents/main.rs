//! Real agents, run through `stockade agent` against the scripted model. `scripts/real-agents`
//! installs them and runs these tests; `cargo test` leaves them out.

mod claude;
#[path = "../model/mod.rs"]
mod model;
#[path = "../support/mod.rs"]
mod support;

use support::Project;

/// A project for a real agent. Agents call their vendors by default, so this refuses to go on
/// wherever a packet could leave.
fn offline_project() -> Project {
    let table = std::fs::read_to_string("/proc/self/net/dev").unwrap();
    let interfaces = table
        .lines()
        .filter_map(|line| Some(line.split_once(':')?.0.trim()));
    // A loaded tunnel module puts its fallback device, which is down, in every new namespace.
    let fallbacks = [
        "tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0",
    ];
    let interfaces: Vec<&str> = interfaces
        .filter(|name| !fallbacks.contains(name))
        .collect();
    assert_eq!(
        interfaces,
        ["lo"],
        "real agents run only with loopback alone: use scripts/real-agents"
    );
    // Loopback alone is not enough: a proxy that listens there would carry traffic out.
    assert!(
        std::env::var_os("STOCKADE_REAL_AGENTS").is_some(),
        "run these tests with scripts/real-agents"
    );
    Project::new()
}
