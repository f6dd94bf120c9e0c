//! An agent reports its mode in two ways: as a mode, or as a config option.

use crate::message::MAX_ID;
use crate::schema::{
    SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelect,
    SessionConfigSelectOptions, SessionUpdate,
};

/// The selectors that choose the mode, with their ids. The category is optional, so the usual id counts too.
pub(crate) fn mode_selectors(
    options: &[SessionConfigOption],
) -> impl Iterator<Item = (&str, &SessionConfigSelect)> {
    selectors(options, SessionConfigOptionCategory::Mode, "mode")
}

pub(crate) fn selectors<'a>(
    options: &'a [SessionConfigOption],
    category: SessionConfigOptionCategory,
    usual_id: &'a str,
) -> impl Iterator<Item = (&'a str, &'a SessionConfigSelect)> {
    options.iter().filter_map(move |option| {
        let SessionConfigKind::Select(select) = &option.kind else {
            return None;
        };
        (option.category.as_ref() == Some(&category) || &*option.id.0 == usual_id)
            .then_some((&*option.id.0, select))
    })
}

pub(crate) fn choices(select: &SessionConfigSelect) -> Vec<&str> {
    match &select.options {
        SessionConfigSelectOptions::Ungrouped(options) => {
            options.iter().map(|option| &*option.value.0).collect()
        }
        SessionConfigSelectOptions::Grouped(groups) => groups
            .iter()
            .flat_map(|group| &group.options)
            .map(|option| &*option.value.0)
            .collect(),
        _ => Vec::new(),
    }
}

/// The mode that config options show, if they show one.
pub(crate) fn selected(options: &[SessionConfigOption]) -> Option<&str> {
    mode_selectors(options)
        .next()
        .map(|(_, select)| &*select.current_value.0)
}

/// The mode that `update` says the agent is in, if it says so.
pub(crate) fn reported(update: &SessionUpdate) -> Option<&str> {
    match update {
        SessionUpdate::CurrentModeUpdate(update) => Some(&update.current_mode_id.0),
        SessionUpdate::ConfigOptionUpdate(update) => selected(&update.config_options),
        _ => None,
    }
}

/// The error for an agent that is in a forbidden mode.
pub fn forbidden(mode: &str) -> crate::Error {
    crate::Error::Mode {
        mode: mode.to_owned(),
        reason: "the agent is in it, and it is forbidden".into(),
    }
}

/// The forbidden modes that conversations of unknown ids are in. Such an id is a subagent's, unless the answer to a
/// request for a new conversation is about to name it: an agent may start in a forbidden mode, before its mode is set.
#[derive(Default)]
pub struct Unclaimed(Vec<(String, String)>);

impl Unclaimed {
    /// Notes that an unknown conversation is in a forbidden mode. Fails if there are too many.
    pub fn note(&mut self, session: &str, mode: &str) -> crate::Result<()> {
        const MAX_CONVERSATIONS: usize = 64;
        self.claim(session);
        if self.0.len() >= MAX_CONVERSATIONS || session.len() + mode.len() > 2 * MAX_ID {
            return Err(forbidden(mode));
        }
        self.0.push((session.to_owned(), mode.to_owned()));
        Ok(())
    }

    /// The id turned out to be that of a new conversation.
    pub fn claim(&mut self, session: &str) {
        self.0.retain(|(id, _)| id != session);
    }

    /// A conversation failed to open, so its id will never be known.
    pub fn forget(&mut self) {
        self.0.clear();
    }

    /// Fails if any is left. Call it when no conversation is being opened.
    pub fn refuse(&self) -> crate::Result<()> {
        self.0
            .first()
            .map_or(Ok(()), |(_, mode)| Err(forbidden(mode)))
    }
}
