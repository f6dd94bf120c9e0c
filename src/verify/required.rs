//! The flags that ask more of a receipt than its signature.

use std::path::PathBuf;

use anyhow::{Context, Result};
use stockade_harness::{Checkout, Pipeline, hidden_tests};
use stockade_sandbox::{Backend, Layer};
use stockade_verdict::receipt::{Error, Level, Requirements, Verified};
use stockade_verdict::{Defence, Digest, Expect};

use crate::exit::Usage;

#[derive(Debug, clap::Args)]
pub(super) struct Flags {
    /// Require a signer of at least this level
    #[arg(long, value_name = "same-user|separate-user|ci")]
    require_level: Option<Level>,
    /// Require every sandbox to have had this backend, or another that you name too [default: any but none]
    #[arg(long, value_name = "native|bwrap|landlock|none", value_delimiter = ',')]
    pub(super) require_backend: Vec<Backend>,
    /// Require every sandbox to have had this layer, such as seccomp
    #[arg(long, value_name = "LAYER", value_delimiter = ',', value_parser = layer)]
    require_layer: Vec<Layer>,
    /// Require this command to have been a check
    #[arg(long, value_name = "CMD")]
    require_check: Vec<Pipeline>,
    /// Require this command to have been a --check-fix
    #[arg(long, value_name = "CMD")]
    require_check_fix: Vec<Pipeline>,
    /// Require this command to have been a --check-regression
    #[arg(long, value_name = "CMD")]
    require_check_regression: Vec<Pipeline>,
    /// The folder of the tree in which the required checks must have started [default: its top]
    #[arg(long, value_name = "PATH")]
    check_folder: Option<String>,
    /// Require the checks to have had this hidden file or folder at this path
    #[arg(long, value_name = "SOURCE[=PATH]")]
    require_check_file: Vec<String>,
    /// Require the run to have started from this tree, such as a clone without the change
    #[arg(long, value_name = "DIR|DIGEST")]
    require_start: Option<PathBuf>,
    /// Require one check to have had all of these defences
    #[arg(long, alias = "require-defense", value_name = "NAME", value_delimiter = ',', value_parser = defence)]
    require_defence: Vec<String>,
    /// Require this test to have failed at the start, and to pass now
    #[arg(long, value_name = "TEST")]
    require_fixed: Vec<String>,
}

/// It is a defence of the whole run, and not of one check.
const SEALED_HISTORY: &str = "sealed-history";

fn defence(name: &str) -> Result<String, String> {
    let names = Defence::ALL.iter().map(Defence::to_string);
    let names = Vec::from_iter(names.chain([SEALED_HISTORY.into()]));
    let known = names.iter().find(|known| *known == name).cloned();
    known.ok_or_else(|| format!("use one of {}", names.join(", ")))
}

fn layer(name: &str) -> Result<Layer, serde_json::Error> {
    serde_json::from_value(name.into())
}

/// Those flags, with the files that they name read.
pub(super) struct Required<'a> {
    flags: &'a Flags,
    common: Requirements,
    start: Option<Checkout>,
}

impl<'a> Required<'a> {
    pub(super) fn new(flags: &'a Flags) -> Result<Self> {
        let mut common = Requirements::new()
            .any_outcome()
            .folder(flags.check_folder.as_deref().unwrap_or_default());
        common = flags
            .require_level
            .into_iter()
            .fold(common, Requirements::level);
        common = flags
            .require_backend
            .iter()
            .fold(common, Requirements::backend);
        common = flags.require_layer.iter().fold(common, Requirements::layer);
        common = flags.require_fixed.iter().fold(common, Requirements::fixed);
        for name in &flags.require_defence {
            common = match &**name {
                SEALED_HISTORY => common.sealed_history(),
                name => common.defence(serde_json::from_value(name.into())?),
            };
        }
        for text in &flags.require_check_file {
            let files = hidden_tests(text)
                .with_context(|| Usage(format!("cannot use --require-check-file {text}")))?;
            for (path, digest) in files {
                common = common.check_file(&path, digest);
            }
        }
        let mut start = None;
        if let Some(named) = &flags.require_start {
            match named.to_string_lossy().parse::<Digest>() {
                Ok(digest) => common = common.start_tree(digest),
                Err(_) => {
                    let unread = || Usage("--require-start takes a folder or a digest".into());
                    start = Some(Checkout::read(named).with_context(unread)?);
                }
            }
        }
        Ok(Self {
            flags,
            common,
            start,
        })
    }

    pub(super) fn of(&mut self, receipt: &Verified) -> Result<(), Error> {
        let (mut required, task) = (self.common.clone(), &receipt.case().required);
        if let Some(start) = &mut self.start {
            required = required.start_tree(start.digest_for(receipt)?);
        }
        // Quotes and spaces may differ where the words are the same.
        let spelled = |command: &Pipeline| {
            let is_same = |name: &&str| {
                name.parse::<Pipeline>()
                    .is_ok_and(|known| known.has_same_words(command))
            };
            let mut names = task
                .checks()
                .chain(task.differentials().map(|(name, _)| name));
            names
                .find(is_same)
                .map_or_else(|| command.to_string(), str::to_owned)
        };
        required = self
            .flags
            .require_check
            .iter()
            .map(spelled)
            .fold(required, Requirements::check);
        for (commands, expect) in [
            (&self.flags.require_check_fix, Expect::Fix),
            (&self.flags.require_check_regression, Expect::Regression),
        ] {
            for command in commands {
                required = required.differential(spelled(command), expect);
            }
        }
        receipt.require(&required)
    }
}
