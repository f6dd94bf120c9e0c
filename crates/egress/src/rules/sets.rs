//! The named sets of hosts.

/// Each set's name, and its rules with spaces between them.
pub(crate) fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("sets.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once(' '))
}
