//! Keeps out a cache in which its tool has recorded a credential that the sandbox's settings lack.

use super::Search;
use crate::tools::{
    row::{Records, Store, Tool},
    table::TOOLS,
};
use std::ptr;

impl Search<'_> {
    /// Whether the caches in one of `tool`'s stores may have such a credential.
    pub(super) fn may_record_credential(&self, tool: &Tool, store: &Store) -> bool {
        let is_javascript = |tool: &&Tool| {
            tool.stores
                .iter()
                .any(|it| it.records == Records::JavaScript)
        };
        match store.records {
            Records::Nothing => false,
            Records::Own => self.has_private_url(tool),
            Records::JavaScript => {
                (TOOLS.iter().filter(is_javascript)).any(|it| self.has_private_url(it))
            }
        }
    }

    fn has_private_url(&self, tool: &Tool) -> bool {
        let variables = || {
            let all = self.host.variables().iter();
            all.filter_map(|(name, value)| name.to_str().zip(value.to_str()))
        };
        let expand = |text: &str| {
            variables().fold(text.to_owned(), |text, (name, value)| {
                text.replace(&format!("${{{name}}}"), value)
            })
        };
        let files = self.files.iter();
        let mut own = files.filter(|file| tool.files.iter().any(|row| ptr::eq(*row, file.row)));
        own.any(|file| {
            let mut settings = file.original.iter().flatten();
            settings.any(|(key, value)| file.row.keep.has_private_url(key, value, &expand))
        }) || variables().any(|(name, value)| tool.variables.is_private_url(name, value))
    }
}
