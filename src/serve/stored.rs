//! The calls that need no handle: on work that was kept, and on receipts.

use std::path::PathBuf;

use clap::Parser;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_changes::Digest;
use stockade_harness::{ApplyOptions, Config, Diff};

use super::call::{Call, Reply};
use super::failure::{Failure, Result};
use super::{listener, settings};
use crate::{exit, verify};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Which {
    id: Option<String>,
    workspace: Option<PathBuf>,
    all: bool,
    unpassed: bool,
    reviewed: Option<Digest>,
    path: Option<Vec<PathBuf>>,
    name: Option<String>,
}

pub(super) fn answer(call: Call) {
    let answer = match call.method.split_once('/') {
        Some(("staged", action)) => staged(action, &call),
        Some(("receipt", "verify")) => receipts(&call).map(Reply::from),
        _ => Err(Failure::no_method(&call.method)),
    };
    call.answer(answer);
}

fn staged(action: &str, call: &Call) -> Result<Reply> {
    let which: Which = call.params()?;
    let config = which.workspace.map(Config::new).unwrap_or_default();
    let (harness, id) = (
        listener::harness(call, config, listener::Answers::default())?,
        which.id.as_deref(),
    );
    let mut options = ApplyOptions::new().allow_unpassed(which.unpassed);
    if let Some(digest) = which.reviewed {
        options = options.reviewed(digest);
    }
    if which.path.is_some() && action != "apply" || which.name.is_some() != (action == "branch") {
        return Err(Failure::bad_params(
            "`path` is for applying alone, and a branch has a `name`",
        ));
    }
    Ok(match action {
        "list" => call.worded(&harness.list(which.all)?)?.into(),
        "diff" => diff(&harness.diff(id)?).into(),
        "patch" => {
            let mut patch = Vec::new();
            harness.write_patch(id, &mut patch)?;
            Reply::default().with("data", patch)
        }
        // The harness would take that for all of the work.
        "apply" if which.path.as_ref().is_some_and(Vec::is_empty) => {
            return Err(Failure::usage(
                "`path` is empty; list a path, or leave it out to apply everything",
            ));
        }
        "apply" => call
            .worded(&harness.apply_paths(id, &which.path.unwrap_or_default(), options)?)?
            .into(),
        "merge" => call.worded(&harness.merge(id, options)?)?.into(),
        "branch" => call
            .worded(&harness.branch(id, &which.name.unwrap_or_default(), options)?)?
            .into(),
        "discard" => match harness.discard(id.as_slice())?.failures.pop() {
            Some(error) => return Err(error.into()),
            None => Reply::default(),
        },
        _ => return Err(Failure::no_method(&call.method)),
    })
}

pub(super) fn diff(diff: &Diff) -> Value {
    let mut json = json!(diff);
    json["text"] = diff.unified(false).into();
    json
}

/// The options are those of `stockade verify`, so that the two cannot differ.
fn receipts(call: &Call) -> Result<Value> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        receipts: Vec<String>,
        options: settings::Given,
    }
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Words {
        #[command(flatten)]
        args: verify::Args,
    }
    let Params { receipts, options } = call.params()?;
    let options = settings::pairs(&options).map(|(name, value)| format!("--{name}={value}"));
    let words = Words::try_parse_from(options.chain(["--".into()]).chain(receipts));
    let words = words.map_err(|error| {
        let message = error.to_string();
        let cause = message.split("\n\n").next().unwrap_or_default();
        Failure::usage(cause.trim_start_matches("error: "))
    })?;
    verify::json(&words.args).map_err(|error| match error.is::<exit::Usage>() {
        true => Failure::usage(format_args!("{error:#}")),
        false => Failure::refused(format_args!("{error:#}")),
    })
}
