//! `stockade serve`: the harness as JSON-RPC on stdio, for the SDKs. `docs/protocol.md` is the contract.
//!
//! One thread reads frames, and never waits for a call. Each open session or work has a thread of its own, and a queue of calls.

mod call;
mod client;
mod failure;
mod listener;
mod router;
mod session;
mod settings;
mod stored;
mod threads;
mod work;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use stockade_acp::wire::read_frames;

use self::client::{Client, MAX_FRAME};
use self::failure::Failure;
use self::router::Router;
use crate::{exit, print, signals};

/// A session holds several descriptors, and the usual soft limit is 1,024.
const OPEN_FILES: u64 = 1 << 16;

/// Offer sessions and staged work to a program, as JSON-RPC on stdio; the SDKs start this
#[derive(Debug, clap::Args)]
pub(crate) struct Args {}

pub(crate) fn main(Args {}: Args) -> Result<ExitCode> {
    let mut files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(OPEN_FILES);
    files.current = files.current.map(|current| current.max(wanted));
    let _ = setrlimit(Resource::Nofile, files);

    let client = Arc::new(Client::default());
    let router = Arc::new(Router::new(client.clone()));
    let signalled = router.clone();
    signals::end_after(move || signalled.end())?;
    let read = read_frames(io::stdin().lock(), MAX_FRAME, |frame| {
        router.receive(frame);
        Ok(())
    });
    let read = read.map_err(|error| match error {
        stockade_acp::Error::Limit { .. } => {
            format!("a frame is over {MAX_FRAME} bytes; send the bulk as `bytes`")
        }
        error => format!("cannot read a frame: {error}"),
    });
    if let Err(error) = &read {
        client.fail(&Value::Null, Failure::invalid(error));
        print::error(error);
    }
    router.end();
    Ok(read.map_or(exit::USAGE.into(), |()| ExitCode::SUCCESS))
}
