//! Which agent an editor gets.

use stockade_agents::Preset;

use crate::agent::adapter::{Agent, full_path};
use crate::error::{Result, misuse};
use crate::settings::Settings;

/// The agent to start for an editor.
#[derive(Clone, Debug)]
pub enum EditorAgent {
    /// A built-in preset, or one of the user's.
    Preset(String),
    /// The program and arguments of any ACP agent.
    Command(Vec<String>),
}

impl EditorAgent {
    pub(super) fn resolve(&self, settings: &Settings) -> Result<Agent> {
        if settings.is_staged(false) {
            misuse!(
                "an editor shows the checkout itself, so its agent cannot be staged; add setting `direct`, or use `stockade agent`"
            );
        }
        let mut agent = match self {
            Self::Preset(name) => Agent::named(name, settings)?,
            Self::Command(words) => {
                // The agent starts in a workspace, and a path is meant from where we did.
                let word = |(index, word): (usize, &String)| {
                    full_path(word, index == 0, settings).unwrap_or_else(|| word.clone())
                };
                Agent::new(
                    Preset::adapter(words.iter().enumerate().map(word)),
                    settings,
                )
            }
        };
        agent.verdict_tool = false;
        Ok(agent)
    }
}
