//! `stockade verify`: receipts, offline, against your own list of keys.

mod files;
mod required;
mod show;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use stockade_harness::Checkout;
use stockade_verdict::Outcome;
use stockade_verdict::receipt::{
    Action, Error, ErrorKind, Exposed, LabelReport, Labels, Level, PublicKey, Trust, Verified,
};

use crate::exit::{self, Usage};
use stockade_harness::RECEIPT_FILE;

/// Verify receipts, offline, against keys that you trust
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits 0 when every receipt is a valid pass, 1 when one is invalid or failed or a label is amiss, 2 usage, 3 inconclusive, 125 refused."
)]
#[command(group = clap::ArgGroup::new("keys").required(true).args(["key", "trust"]))]
pub(crate) struct Args {
    /// The receipts, or folders that hold a receipt.json with its patch and logs
    #[arg(value_name = "RECEIPT", required = true)]
    receipts: Vec<PathBuf>,
    /// A public key to trust, at the level same-user
    #[arg(long, value_name = "PUB")]
    key: Vec<PathBuf>,
    /// A TOML file that gives each trusted key a level
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// Require the receipt to be for this tree, such as a fresh clone
    #[arg(long, value_name = "DIR")]
    tree: Option<PathBuf>,
    #[command(flatten)]
    required: required::Flags,
    /// Require a differential result that an external signer and your review allow acting on
    #[arg(
        long,
        value_name = "block|request-repair|confirm-defect",
        conflicts_with = "key"
    )]
    action: Option<Action>,
    /// A file of labels, one on each line, that must each be on exactly one receipt
    #[arg(long, value_name = "FILE")]
    expect_labels: Option<PathBuf>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Why a receipt is invalid: a stable code, and a sentence.
struct Flaw(String, String);

impl From<Error> for Flaw {
    fn from(error: Error) -> Self {
        Self(
            error.kind().to_string(),
            format!("{:#}", anyhow::Error::from(error)),
        )
    }
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let (rows, labels, only, code) = judge(&args)?;
    match only {
        _ if args.json => crate::print::json(&show::json(&rows, &labels, code == exit::PASSED))?,
        _ if args.csv => show::csv(&rows, &labels)?,
        Some(verified) => show::one(&verified, &args, &labels)?,
        None => show::table(&rows, &labels)?,
    }
    Ok(code.into())
}

/// What `--json` prints.
pub(crate) fn json(args: &Args) -> Result<serde_json::Value> {
    let (rows, labels, _, code) = judge(args)?;
    Ok(show::json(&rows, &labels, code == exit::PASSED))
}

/// A row for each receipt, how the labels compare, the receipt if there is just one, and the exit code.
fn judge(args: &Args) -> Result<(Vec<show::Row>, LabelReport, Option<Verified>, u8)> {
    let usage = |error: Error| Usage(format!("{:#}", anyhow::Error::from(error)));
    let trust = trust(args).map_err(usage)?;
    let expected = args
        .expect_labels
        .as_ref()
        .map(Labels::read)
        .transpose()
        .map_err(usage)?;
    if let Some(tree) = &args.tree {
        if !tree.is_dir() {
            return Err(Usage(format!("--tree {} is not a folder", tree.display())).into());
        }
        let mut keys = args.key.iter().chain(trust.files());
        if let Some(file) = keys.find(|file| Exposed::new([tree]).refuse(file).is_err()) {
            bail!(
                "{} comes from the tree that is being verified, so that tree's author chose it; use your own copy, from outside {}",
                file.display(),
                tree.display()
            );
        }
    }

    let mut verifier = Verifier {
        args,
        trust,
        required: required::Required::new(&args.required)?,
        tree: args
            .tree
            .as_deref()
            .map(Checkout::read)
            .transpose()
            .context("cannot read --tree")?,
    };
    let mut rows = Vec::new();
    let mut only = None;
    for path in &args.receipts {
        let verified = verifier.verify(path)?;
        rows.push(show::Row::new(path, &verified, args));
        only = verified.ok().filter(|_| args.receipts.len() == 1);
    }
    let strict = expected.is_some();
    let labels = expected
        .unwrap_or_default()
        .compare(rows.iter().filter_map(|row| row.label.as_deref()));

    let any = |outcome| rows.iter().any(|row| row.outcome == outcome);
    let code = if any(None)
        || any(Some(Outcome::Failed))
        || (strict && labels != LabelReport::default())
    {
        exit::FAILED
    } else if any(Some(Outcome::Inconclusive)) {
        exit::INCONCLUSIVE
    } else {
        exit::PASSED
    };
    Ok((rows, labels, only, code))
}

fn trust(args: &Args) -> Result<Trust, Error> {
    match &args.trust {
        Some(file) => Trust::read(file),
        None => args.key.iter().try_fold(Trust::new(), |trust, file| {
            trust.key(
                file.to_string_lossy(),
                PublicKey::read(file)?,
                Level::SameUser,
            )
        }),
    }
}

struct Verifier<'a> {
    args: &'a Args,
    trust: Trust,
    required: required::Required<'a>,
    tree: Option<Checkout>,
}

impl Verifier<'_> {
    /// The outer error is ours; the inner one is the receipt's.
    fn verify(&mut self, path: &Path) -> Result<Result<Verified, Flaw>> {
        let args = self.args;
        let file = if path.is_dir() {
            &path.join(RECEIPT_FILE)
        } else {
            path
        };
        let verified = match self.trust.verify_file(file) {
            Ok(verified) => verified,
            Err(error) => return Ok(Err(error.into())),
        };
        if let Err(why) = files::compare(path, verified.run()) {
            return Ok(Err(Flaw("wrong-file".into(), format!("{why:#}"))));
        }
        let matched = match self
            .tree
            .as_mut()
            .map_or(Ok(()), |tree| tree.require_tree(&verified))
        {
            Err(error) if error.kind() == ErrorKind::Io => {
                return Err(error).context("cannot read --tree");
            }
            matched => matched,
        };
        let met = matched
            .and_then(|()| self.required.of(&verified))
            .and_then(|()| match args.action {
                Some(action) => self
                    .trust
                    .authorize(&verified, action, &exposed(args, &verified))
                    .map(drop),
                None => Ok(()),
            });
        Ok(met.map(|()| verified).map_err(|error| {
            let is_unconfined =
                error.kind() == ErrorKind::Backend && args.required.require_backend.is_empty();
            let mut flaw = Flaw::from(error);
            if is_unconfined {
                flaw.1 += "; to accept that, name none in --require-backend";
            }
            flaw
        }))
    }
}

/// Where an agent may have written a review: the tree, and what its run's policy let it write.
fn exposed(args: &Args, verified: &Verified) -> Exposed {
    let policy = &verified.run().policy;
    let granted = policy["write"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&policy["workspace"], &policy["home"]]);
    Exposed::new(
        granted
            .filter_map(|path| path.as_str().map(Path::new))
            .chain(args.tree.as_deref()),
    )
}
