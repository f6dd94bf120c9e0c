//! The Python SDK. `sdk.py` does the measuring, since the figures are Python's.

use std::process::Command;

use anyhow::Result;

use super::{Row, Target, Unit};
use crate::fixture::{empty_repository, find, plain_variables};
use crate::measure::{Bench, Figures, printed, sibling};

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../sdk/python/src");

pub(super) fn rows() -> Vec<Row> {
    let row = |name, work, peer, measure| {
        Row::new(name, work, peer, measure)
            .sandboxed()
            .needs("stockade")
    };
    let memory = "Memory of each of 100 sessions at once";
    vec![
        row(
            "sdk-live",
            "A command in a live sandbox, from Python",
            "`subprocess.run`",
            |bench| measure(bench, "live", 1000),
        )
        .at_most(2.0),
        row(
            "sdk-pool",
            "A new sandbox and its first command, from Python",
            "`subprocess.run`",
            |bench| measure(bench, "pool", 100),
        )
        .at_most(2.0),
        Row {
            target: Target::Most(f64::from(10 << 20)),
            unit: Unit::Bytes,
            ..row("sdk-sessions", memory, "", |bench| {
                measure(bench, "sessions", 100)
            })
        },
    ]
}

fn measure(bench: &Bench, row: &str, usual: usize) -> Result<Figures> {
    let mut python = Command::new(find("python3")?);
    python
        .args(["-B", "-c", include_str!("sdk.py"), row])
        .arg(bench.sized(usual).to_string())
        .current_dir(empty_repository(&bench.scratch)?)
        .env_clear()
        .envs(plain_variables(&bench.scratch)?)
        .env("PYTHONPATH", PACKAGE)
        .env("STOCKADE_BINARY", sibling("stockade")?);
    Ok(serde_json::from_str(&printed(&mut python)?)?)
}
