//! `stockade explain`: what the policy means for one path or host. It starts nothing, and looks up
//! no name.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use serde_json::json;
use stockade_egress::Target;
use stockade_harness::Topic;
use stockade_text::safe_text;

use crate::exit::Usage;
use crate::flags::{self, Flags, Offer};
use crate::{console, print};

/// Say what a command may do at a path or host, by which rule, and which flag changes that
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A path, HOST[:PORT] or a URL. Write ./NAME for a file that does not exist yet
    #[arg(value_name = "PATH-OR-HOST", value_parser = flags::path(), value_hint = clap::ValueHint::AnyPath)]
    subject: PathBuf,
    #[command(flatten)]
    flags: Flags<Self>,
}

impl Offer for Args {
    const TOPICS: &[Topic] = &[Topic::Invocation, Topic::Policy, Topic::Staging];
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let harness = console::harness(args.flags.config())?;
    let (text, object) = match as_host(&args.subject)? {
        Some(target) => {
            let found = harness.explain_host(&target)?;
            let object = json!({"kind": "host", "target": found.target, "allowed": found.allowed, "rule": found.rule, "change": found.change});
            (print::worded(found.text), object)
        }
        None => {
            let found = harness.explain_path(&args.subject)?;
            let object = json!({"kind": "path", "path": found.path.to_string_lossy(), "access": found.access, "rule": found.rule, "change": found.change});
            (print::worded(found), object)
        }
    };
    if args.flags.json {
        print::json(&object)?;
    } else {
        print::out(safe_text(&text) + "\n")?;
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
    if text.starts_with('@') {
        bail!(Usage("explain takes one host, and not a set; name a host, and give the set with --allow-host".into()));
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
