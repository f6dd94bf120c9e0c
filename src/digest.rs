//! `stockade digest`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use stockade_sandbox::Rootfs;

use crate::{flags, print};

/// Print the digest of an unpacked image, for --rootfs DIR@DIGEST
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The image's folder
    #[arg(value_name = "DIR", value_parser = flags::path(), value_hint = clap::ValueHint::DirPath)]
    image: PathBuf,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let digest = Rootfs::new(args.image).measure()?;
    if args.json {
        print::json(&json!({"digest": digest}))?;
    } else {
        print::out(digest + "\n")?;
    }
    Ok(ExitCode::SUCCESS)
}
