//! `stockade keygen`: a key for signing receipts.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use serde_json::json;
use stockade_verdict::receipt::SigningKey;

use crate::print;

/// Make an Ed25519 key for signing receipts
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to write the private key; its public key goes to FILE.pub
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Print the paths and the key's id as one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let public = SigningKey::public_path(&args.out);
    if let Some(taken) = [&args.out, &public]
        .into_iter()
        .find(|path| path.symlink_metadata().is_ok())
    {
        bail!(
            "{} exists, and a key is never replaced; choose another name",
            taken.display()
        );
    }
    let key = SigningKey::generate()?;
    key.write(&args.out)?;
    let id = key.public_key().id();
    let private = args.out.to_string_lossy();
    let public = public.to_string_lossy();
    if args.json {
        print::json(&json!({"key": private, "public_key": public, "keyid": id}))?;
    } else {
        print::note(format_args!(
            "wrote {private} (keep it outside every workspace) and {public}; its keyid is {id}"
        ));
    }
    Ok(ExitCode::SUCCESS)
}
