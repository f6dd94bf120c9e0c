//! Keeps out a cache in which its tool has recorded a credential that the sandbox's settings lack.

use super::Search;
use crate::tools::{
    filter::Credential,
    row::{Records, Store, Tool},
    table::TOOLS,
};
use std::ptr;

impl Search<'_> {
    /// Whether the caches in one of `tool`'s stores may have such a credential.
    pub(super) fn may_record_credential(&self, tool: &Tool, store: &Store) -> bool {
        let is_javascript = |tool: &&Tool| tool.stores.iter().any(|it| it.records == Records::Url);
        match store.records {
            Records::Nothing => false,
            Records::Address => self.credential(tool) == Credential::Address,
            Records::Url => (TOOLS.iter().filter(is_javascript))
                .any(|it| self.credential(it) != Credential::None),
        }
    }

    fn credential(&self, tool: &Tool) -> Credential {
        let files = self.files.iter();
        let own = files.filter(|file| tool.files.iter().any(|row| ptr::eq(*row, file.row)));
        let in_files = own.flat_map(|file| {
            let settings = file.original.iter().flatten();
            settings.map(|(key, value)| file.row.keep.credential(key, value))
        });
        let in_variables = self.host.variables().iter().filter_map(|(name, value)| {
            Some(
                tool.variables
                    .credential_in(name.to_str()?, value.to_str()?),
            )
        });
        in_files.chain(in_variables).max().unwrap_or_default()
    }
}
