//! An agent reports its mode in two ways: as a mode, or as a config option.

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

/// The mode out of `forbidden` that `update` says the agent is in.
pub(crate) fn entered<'a>(update: &SessionUpdate, forbidden: &'a [String]) -> Option<&'a String> {
    forbidden.iter().find(|mode| match update {
        SessionUpdate::CurrentModeUpdate(update) => *update.current_mode_id.0 == ***mode,
        SessionUpdate::ConfigOptionUpdate(update) => mode_selectors(&update.config_options)
            .any(|(_, select)| *select.current_value.0 == ***mode),
        _ => false,
    })
}
