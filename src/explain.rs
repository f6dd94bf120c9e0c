//! `stockade explain`: what the policy means for one path or host. It starts nothing, and looks up
//! no name.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use stockade_acp::safe_text;
use stockade_egress::{Egress, HostRules, Target};

use crate::policy::{Flags, Settings, path_value, shares_network};
use crate::print;

/// Say what a command may do at a path or host, by which rule, and which flag changes that
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A path, HOST[:PORT] or a URL. Write ./NAME for a file that does not exist yet
    #[arg(value_name = "PATH-OR-HOST", value_parser = path_value(), value_hint = clap::ValueHint::AnyPath)]
    subject: PathBuf,
    #[command(flatten)]
    policy: Flags,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let settings = Settings::new(&args.policy)?;
    let (text, object) = match as_host(&args.subject)? {
        Some(target) => host(&settings, &target)?,
        None => {
            let found = settings
                .guarded(&settings.sandbox)
                .explain(&settings.host, &args.subject)?;
            let object = json!({"kind": "path", "path": found.path.to_string_lossy(), "access": found.access, "rule": found.rule, "change": found.change});
            (print::worded(found), object)
        }
    };
    if args.policy.json {
        print::json(&object)?;
    } else {
        writeln!(io::stdout(), "{}", safe_text(&text)).context("cannot write to stdout")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A URL is a host. So is a word that is spelled like one, unless a file has that name.
fn as_host(subject: &Path) -> Result<Option<Target>> {
    let Some(text) = subject.to_str() else {
        return Ok(None);
    };
    if text.contains("://") {
        return Ok(Some(text.parse()?));
    }
    if text.contains('/') || text.starts_with('.') || subject.symlink_metadata().is_ok() {
        return Ok(None);
    }
    if text.contains(':') {
        return Ok(Some(text.parse()?));
    }
    let target = text
        .parse()
        .ok()
        .filter(|_| text.contains('.') || text == "localhost");
    if target.is_some() {
        print::note(format_args!(
            "taking `{text}` for a host; write ./{text} for a file"
        ));
    }
    Ok(target)
}

fn host(settings: &Settings, target: &Target) -> Result<(String, Value)> {
    let (keys, shared) = (&settings.keys, shares_network(&settings.sandbox));
    let mut rules = HostRules::from_iter(keys.allow_host.iter().cloned());
    Egress::new(rules.clone()).host_network(shared).check()?;
    let login = settings.login(keys.provider)?;
    rules.extend(
        login
            .iter()
            .flat_map(|login| login.hosts())
            .filter_map(|host| host.parse().ok()),
    );

    let is_forwarded = |port: &&u16| {
        ["127.0.0.1", "localhost"]
            .iter()
            .any(|host| target.to_string() == format!("{host}:{port}"))
    };
    let direct = match settings.sandbox.forward.iter().find(is_forwarded) {
        _ if shared => Some("the host's network".to_owned()),
        port => port.map(|port| format!("--forward {port}")),
    };
    let (text, rule) = match direct {
        Some(rule) => (format!("{target} is allowed by {rule}"), Some(rule)),
        None => {
            let found = rules.explain(target);
            (found.to_string(), found.rule.map(String::from))
        }
    };
    let change = rule.is_none().then(|| target.fix());
    Ok((
        text,
        json!({"kind": "host", "target": target.to_string(), "allowed": rule.is_some(), "rule": rule, "change": change}),
    ))
}
