//! Puts host paths into a view, with the links that lead to them.

use crate::files::Resolved;
use stockade_jail::view::{Grant, Kind, Rule, View};

pub(super) trait Show {
    /// Shows a host path at its own place, and the links that lead to it.
    fn show(&mut self, resolved: &Resolved, grant: Grant, rule: Rule);

    /// Shows a host path read-only, unless it is missing or some entry has decided on it.
    fn offer(&mut self, resolved: &Resolved, rule: Rule);

    /// Recreates the links on the way to a path.
    fn link(&mut self, resolved: &Resolved, rule: &Rule);
}

impl Show for View {
    fn show(&mut self, resolved: &Resolved, grant: Grant, rule: Rule) {
        self.link(resolved, &rule);
        let kind = Kind::host(resolved.path.clone(), grant, resolved.is_dir());
        self.insert(&resolved.path, kind, rule);
    }

    fn offer(&mut self, resolved: &Resolved, rule: Rule) {
        if resolved.found.is_none() {
            return;
        }
        match self.governing(&resolved.path) {
            Some((path, entry))
                if path == resolved.path
                    || !matches!(entry.kind, Kind::Scratch) && entry.rule != Rule::KeptHome =>
            {
                self.link(resolved, &rule);
            }
            _ => self.show(resolved, Grant::Read, rule),
        }
    }

    fn link(&mut self, resolved: &Resolved, rule: &Rule) {
        for (link, target) in &resolved.links {
            let is_taken = self.has_entry(link);
            if !is_taken && !self.shows(link) {
                self.insert(link, Kind::Link(target.clone()), rule.clone());
            }
        }
    }
}
