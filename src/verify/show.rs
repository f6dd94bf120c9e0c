//! What `verify` prints. Every text in a receipt may be an agent's.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use stockade_verdict::receipt::{LabelReport, Verified};
use stockade_verdict::{CheckStatus, Difference, Outcome};

use super::{Args, Flaw};
use crate::print::{self, out};
use crate::table::{self, inline};

const COLUMNS: [&str; 12] = [
    "receipt",
    "status",
    "label",
    "reasons",
    "signer",
    "level",
    "backend",
    "id",
    "tree",
    "duration_ms",
    "label_flag",
    "detail",
];

/// One receipt. Nothing of an invalid one's content is kept.
#[derive(Default, Serialize)]
pub(super) struct Row {
    receipt: String,
    status: String,
    #[serde(skip)]
    pub(super) outcome: Option<Outcome>,
    pub(super) label: Option<String>,
    reasons: Vec<Value>,
    #[serde(flatten)]
    facts: serde_json::Map<String, Value>,
}

impl Row {
    pub(super) fn new(path: &Path, verified: &Result<Verified, Flaw>, args: &Args) -> Self {
        let receipt = path.to_string_lossy().into_owned();
        let verified = match verified {
            Ok(verified) => verified,
            Err(Flaw(code, message)) => {
                let reasons = vec![json!({"code": code, "message": message})];
                return Self {
                    receipt,
                    status: "invalid".into(),
                    reasons,
                    ..Self::default()
                };
            }
        };
        let run = verified.run();
        let backends: BTreeSet<&str> = run
            .sandboxes
            .iter()
            .map(|sandbox| sandbox.backend.as_str())
            .collect();
        let facts = [
            ("id", json!(run.id)),
            ("digest", json!(verified.digest())),
            ("signer", json!(verified.signer())),
            ("keyid", json!(verified.key_id())),
            ("level", json!(verified.level())),
            ("tree", json!(verified.tree())),
            ("start_tree", json!(run.start_tree)),
            (
                "check_files",
                Value::from_iter(run.artifacts.iter().filter_map(|file| {
                    Some(json!({"path": file.check_file_path()?, "sha256": file.sha256}))
                })),
            ),
            ("sealed_history", json!(run.sealed_history)),
            ("dropped_checks", json!(run.dropped_checks)),
            ("operator_visits", json!(run.operator_visits)),
            ("best_of", json!(run.best_of)),
            ("tree_matched", json!(args.tree.is_some())),
            ("authorized", json!(args.action)),
            ("backend", json!(Vec::from_iter(backends).join(" "))),
            ("duration_ms", json!(run.duration_ms)),
            ("agents", json!(run.agents)),
            ("usage", json!(run.usage)),
            ("checks", json!(verified.case().checks)),
            ("check_grants", json!(run.check_grants)),
            ("setups", json!(run.setups)),
            ("tests", json!(verified.tests())),
            ("comparisons", json!(verified.case().comparisons)),
            ("sandboxes", json!(run.sandboxes)),
            ("unverified", json!(run.unverified)),
        ];
        Self {
            receipt,
            status: verified.outcome().to_string(),
            outcome: Some(verified.outcome()),
            label: run.label.clone(),
            reasons: verified
                .reasons()
                .iter()
                .map(|reason| json!(reason))
                .collect(),
            facts: facts
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        }
    }

    fn cell(&self, column: &str, labels: &LabelReport) -> String {
        let reasons = |field: &str| {
            self.reasons
                .iter()
                .filter_map(|reason| reason[field].as_str())
                .collect::<Vec<_>>()
        };
        match column {
            "receipt" => self.receipt.clone(),
            "status" => self.status.clone(),
            "label" => self.label.clone().unwrap_or_default(),
            "reasons" => {
                let mut codes = reasons("code");
                codes.dedup();
                codes.join(" ")
            }
            "detail" => reasons("message")
                .first()
                .copied()
                .unwrap_or_default()
                .to_owned(),
            "label_flag" => {
                let has = |list: &[String]| {
                    self.label
                        .as_ref()
                        .is_some_and(|label| list.binary_search(label).is_ok())
                };
                let flags = [
                    ("duplicate", has(&labels.duplicate)),
                    ("unexpected", has(&labels.unexpected)),
                ];
                flags
                    .iter()
                    .filter(|(_, set)| *set)
                    .map(|(flag, _)| *flag)
                    .collect::<Vec<_>>()
                    .join(" ")
            }
            _ => match self.facts.get(column) {
                Some(Value::String(text)) => text.clone(),
                other => other.map(Value::to_string).unwrap_or_default(),
            },
        }
    }
}

fn count(rows: &[Row], status: &str) -> usize {
    rows.iter().filter(|row| row.status == status).count()
}

pub(super) fn json(rows: &[Row], labels: &LabelReport, passed: bool) -> serde_json::Value {
    let counts = ["passed", "failed", "inconclusive", "invalid"]
        .map(|status| (status.to_owned(), json!(count(rows, status))));
    json!({"version": 1, "passed": passed, "counts": serde_json::Map::from_iter(counts), "labels": labels, "receipts": rows})
}

pub(super) fn csv(rows: &[Row], labels: &LabelReport) -> Result<()> {
    let missing: Vec<Row> = labels
        .missing
        .iter()
        .map(|label| Row {
            status: "missing".into(),
            label: Some(label.clone()),
            ..Row::default()
        })
        .collect();
    let mut text = COLUMNS.join(",") + "\r\n";
    for row in rows.iter().chain(&missing) {
        let cells = COLUMNS.map(|column| match (column, row.cell(column, labels)) {
            ("duration_ms", number) => number,
            (_, cell) => text_cell(&cell),
        });
        text += &(cells.join(",") + "\r\n");
    }
    out(&text)
}

/// A spreadsheet runs a cell that starts like a formula, and rewrites one that looks like a number,
/// a date or a truth value. After an apostrophe it does neither.
fn text_cell(text: &str) -> String {
    const MONTHS: [&str; 12] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ];
    let mut text = inline(text);
    let lower = text.to_lowercase();
    let words = || {
        lower
            .split(|c: char| !c.is_alphabetic())
            .filter(|word| !word.is_empty())
    };
    let in_value = |word: &str| {
        ["e", "t", "z", "am", "pm"].contains(&word)
            || (word.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(word)))
    };
    let value = lower.contains(|c: char| c.is_ascii_digit()) && words().all(in_value);
    let formula = lower.starts_with(|c: char| !c.is_alphanumeric() && !"/._`".contains(c));
    if value || formula || lower == "true" || lower == "false" {
        text.insert(0, '\'');
    }
    // Where the separator is a semicolon, a spreadsheet starts a cell after each one, quotes or not.
    format!("\"{}\"", text.replace('"', "\"\"").replace(';', ";'"))
}

pub(super) fn table(rows: &[Row], labels: &LabelReport) -> Result<()> {
    let columns = ["status", "label", "level", "backend", "receipt", "reasons"];
    let mut lines = vec![columns.map(str::to_uppercase)];
    for row in rows {
        let mut cells = columns.map(|column| row.cell(column, labels));
        if row.outcome.is_none() {
            write!(cells[5], ": {}", row.cell("detail", labels))?;
        }
        lines.push(cells);
    }
    let mut text = table::columns(&lines);
    let counts = ["passed", "failed", "inconclusive", "invalid"]
        .map(|status| format!("{} {status}", count(rows, status)));
    writeln!(text, "\n{}", counts.join(", "))?;
    out(&(text + &flags(labels)))
}

fn flags(labels: &LabelReport) -> String {
    let lists = [
        ("missing", &labels.missing),
        ("unexpected", &labels.unexpected),
        ("duplicate", &labels.duplicate),
    ];
    let lines = lists.into_iter().flat_map(|(flag, list)| {
        list.iter()
            .map(move |label| format!("{flag} label: {}\n", inline(label)))
    });
    lines.collect()
}

/// What was checked, under which confinement.
pub(super) fn one(verified: &Verified, args: &Args, labels: &LabelReport) -> Result<()> {
    let (run, case) = (verified.run(), verified.case());
    let mut lines = Vec::new();
    let mut line = |name: &str, value: String| lines.push([name.to_owned(), value]);
    line("outcome", verified.outcome().to_string());
    verified
        .reasons()
        .iter()
        .for_each(|reason| line("reason", print::worded(reason)));
    line(
        "signer",
        format!("{}, trusted as {}", verified.signer(), verified.level()),
    );
    line("digest", verified.digest().to_string());
    args.action
        .iter()
        .for_each(|action| line("authorized", action.to_string()));
    line(
        "run",
        format!("{}, {:.1?}", run.id, Duration::from_millis(run.duration_ms)),
    );
    run.label
        .iter()
        .for_each(|label| line("label", label.clone()));
    line(
        "tree",
        match &args.tree {
            Some(folder) => format!("{}, which matches {}", verified.tree(), folder.display()),
            None => format!("{}, not compared (add --tree DIR)", verified.tree()),
        },
    );
    if let Some(start) = run.start_tree {
        line("started from", start.to_string());
    }
    if !run.folder.is_empty() {
        line("folder", run.folder.clone());
    }
    for path in run
        .artifacts
        .iter()
        .filter_map(|file| file.check_file_path())
    {
        line("hidden test", path.to_owned());
    }
    if run.sealed_history {
        line("history", "only what HEAD reached".into());
    }
    for check in &run.dropped_checks {
        line("dropped", format!("the check `{check}`"));
    }
    for visit in &run.operator_visits {
        let did = match (visit.took_over, visit.changed) {
            (true, _) => "opened a shell, and took over from the agent",
            (_, true) => "opened a shell, and changed the tree",
            _ => "opened a shell, and changed nothing",
        };
        line("operator", did.into());
    }
    if let Some(tried) = run.best_of {
        line("best of", format!("one of {tried} that were tried"));
    }
    for usage in &run.usage {
        line("tokens", usage.to_string());
    }
    for agent in &run.agents {
        let known = [
            Some(&agent.name),
            agent.version.as_ref(),
            agent.model.as_ref(),
        ];
        line(
            "agent",
            known
                .into_iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join(", "),
        );
    }
    for setup in &run.setups {
        let tree = if setup.tree == run.start_tree {
            "the starting"
        } else {
            "a changed"
        };
        let ended = if setup.status == CheckStatus::Passed {
            "succeeded"
        } else {
            "failed"
        };
        line(
            "set-up run",
            format!("`{}` {ended} on {tree} tree", setup.command),
        );
    }
    let granted = &run.check_grants;
    let ports = granted.forward.iter().map(|port| format!("port {port}"));
    let variables = granted.env.iter().map(|name| format!("variable {name}"));
    let secrets = granted.secret.iter().map(|name| format!("secret {name}"));
    for grant in ports.chain(variables).chain(secrets) {
        line("check grant", grant);
    }
    for check in &case.checks {
        line(
            "check",
            match &check.status {
                CheckStatus::Passed => format!("`{}` passed", check.name),
                CheckStatus::Failed { code } => format!("`{}` exited with code {code}", check.name),
                _ => format!("`{}` gave no answer", check.name),
            },
        );
    }
    for tests in verified.tests() {
        line("tests", tests.to_string());
    }
    for runs in &case.comparisons {
        let shown = match runs.difference() {
            Ok(Difference::Fixed) => "failed before and passes after",
            Ok(Difference::Regressed) => "passed before and fails after",
            Ok(Difference::StillPassing) => "passes before and after",
            Ok(Difference::StillFailing) => "fails before and after",
            Err(_) => "showed nothing",
        };
        line(
            "check",
            format!(
                "`{}` {shown}, in {} and {} runs",
                runs.name,
                runs.before.len(),
                runs.after.len()
            ),
        );
    }
    for id in case.required.targets() {
        line(
            "assertion",
            format!(
                "{id} {}",
                if case.assertion_blockers(id).is_empty() {
                    "passed"
                } else {
                    "did not pass"
                }
            ),
        );
    }
    let mut earlier = None;
    for sandbox in &run.sandboxes {
        let network = match (sandbox.network.as_deref(), &sandbox.hosts[..]) {
            (Some("none"), hosts @ [_, ..]) => format!("only to {}", hosts.join(" ")),
            (network, _) => network.unwrap_or("unknown").to_owned(),
        };
        let layers = match &sandbox.layers[..] {
            [] => "no layers".to_owned(),
            _ if earlier == Some(&sandbox.layers) => "the same layers".to_owned(),
            layers => layers.join(" "),
        };
        line(
            "sandbox",
            format!(
                "`{}`: backend {}, network {network}, {layers}",
                sandbox.ran, sandbox.backend
            ),
        );
        sandbox
            .image
            .iter()
            .for_each(|digest| line("image", digest.clone()));
        sandbox
            .warnings
            .iter()
            .for_each(|code| line("warning", code.clone()));
        earlier = Some(&sandbox.layers);
    }
    // A receipt of 0.1.0 names the agent's hosts only in its policy.
    let mut asked: Vec<String> =
        serde_json::from_value(run.policy["allow-host"].clone()).unwrap_or_default();
    asked.retain(|host| {
        !run.sandboxes
            .iter()
            .any(|sandbox| sandbox.hosts.contains(host))
    });
    let lists = [
        ("allowed hosts", &asked),
        ("set-up", &run.setup),
        ("only", &run.only),
        ("frozen", &run.frozen),
        ("unverified", &run.unverified),
        ("withheld", &run.withheld),
        ("test edits", &run.test_edits),
        ("runner edits", &run.runner_edits),
    ];
    lists
        .iter()
        .filter(|(_, list)| !list.is_empty())
        .for_each(|(name, list)| line(name, list.join(", ")));
    out(&(table::columns(&lines) + &flags(labels)))
}
