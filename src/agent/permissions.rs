//! How an agent's permission requests are answered.

use std::io::{self, BufReader, IsTerminal};

use stockade_acp::permission::{Log, Mode, Policy, TextPrompt};
use stockade_verdict::mcp::{SERVER_NAME, SUBMIT_VERDICT};

use crate::print;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The answer when the agent asks to edit or run something [default: ask at a terminal, else deny]
    #[arg(long, value_name = "deny|ask|allow-read|allow-all")]
    permissions: Option<Mode>,
}

impl Args {
    pub(super) fn policy(&self) -> Policy {
        let at_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
        if !at_terminal && matches!(self.permissions, None | Some(Mode::Ask)) {
            print::warning(
                "there is no terminal to ask at, so whatever the agent asks to do is denied; choose with --permissions",
            );
        }
        let policy = Policy::new(self.permissions.unwrap_or(if at_terminal {
            Mode::Ask
        } else {
            Mode::Deny
        }));
        let policy = policy.trust_tool(SERVER_NAME, SUBMIT_VERDICT);
        if at_terminal {
            policy.prompt(TextPrompt::new(BufReader::new(io::stdin()), io::stderr()))
        } else {
            policy
        }
    }
}

pub(super) fn explain_denials(decisions: &Log) {
    let count = match decisions.denied() {
        0 => return,
        1 => "1 permission request was".into(),
        many => format!("{many} permission requests were"),
    };
    print::note(format_args!(
        "{count} denied; --permissions allow-all allows them, inside the sandbox"
    ));
}
