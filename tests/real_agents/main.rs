//! Real agents, run through `stockade agent` against the scripted model. `scripts/real-agents`
//! installs them and runs these tests; `cargo test` leaves them out.

mod claude;
mod clouds;
mod editor;
mod mission;
#[path = "../model/mod.rs"]
mod model;
mod presets;
mod programs;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use model::{Model, Step};
use serde_json::json;
use support::Project;

const KEY: &str = "dummy-key-for-the-scripted-model";
const CHECK: &str = "grep -qx right answer.txt";

/// `stockade SUBCOMMAND`, with the scripted model as every provider.
fn stockade(project: &Project, subcommand: &str, model: &Model) -> Command {
    let mut command = project.stockade(subcommand);
    command.env("PATH", std::env::var_os("PATH").unwrap());
    command.envs(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY)));
    command.envs(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"].map(|name| (name, model.url())));
    command.env("OPENAI_BASE_URL", model.url() + "/v1");
    command
}

fn agent(name: &str, project: &Project, model: &Model) -> Command {
    let mut command = stockade(project, "agent", model);
    command.args([
        name,
        "--json",
        // Starts without a terminal, and leaves the mode to each test.
        "--permission-rule=allow:think",
        "--prompt",
        "Correct the answer",
        "--check",
        CHECK,
        "--timeout",
        "2m",
    ]);
    command
}

fn claim_success() -> Step {
    Step::call(
        "submit_verdict",
        json!({"done": true, "report": "The answer is right."}),
    )
}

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
