//! The named sets of hosts.

/// Each set's name, and its rules with spaces between them.
pub(crate) fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("sets.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once(' '))
}

/// Marks a rule whose host takes uploads.
pub(super) const UPLOADS: char = '^';

/// The hosts of a set that take uploads from anyone with an account.
pub(super) fn upload_hosts(set: &str) -> impl Iterator<Item = &'static str> {
    all()
        .filter(move |(name, _)| *name == set)
        .flat_map(|(_, rules)| rules.split_whitespace())
        .filter_map(|rule| rule.strip_prefix(UPLOADS))
}

/// Why a set leaves out a host that its clients are sent to.
pub(super) fn why_left_out(set: &str, host: &str) -> Option<&'static str> {
    ((set, host) == ("go", "storage.googleapis.com")).then_some(
        "Go's proxy redirects large modules there, but @go leaves it out because it takes uploads",
    )
}
