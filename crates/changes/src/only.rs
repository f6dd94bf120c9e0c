//! The paths that a run may change.

use stockade_confine::Patterns;

use crate::TreePath;
use crate::error::Result;

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// Patterns that allow, and so are read narrowly: a bare name starts at the top, and letter case counts up to the first wildcard.
#[derive(Debug)]
pub(crate) struct Only(Vec<(String, Patterns)>);

impl Only {
    pub(crate) fn new(patterns: &[String]) -> Result<Self> {
        let compile = |pattern: &String| {
            let at_any_depth =
                pattern.contains(WILDCARDS) && !pattern.trim_end_matches('/').contains('/');
            let rest = pattern.trim_start_matches("./").trim_matches('/');
            let (start, pattern) = match at_any_depth {
                true => ("", pattern.clone()),
                false => (
                    rest.split(WILDCARDS).next().unwrap_or_default(),
                    format!("/{rest}"),
                ),
            };
            Ok((
                start.to_owned(),
                Patterns::builder().hide([pattern]).build()?,
            ))
        };
        patterns
            .iter()
            .map(compile)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// With no pattern, every path is allowed.
    pub(crate) fn allows(&self, path: &TreePath) -> bool {
        let matches = |(start, matcher): &(String, Patterns)| {
            path.bytes().starts_with(start.as_bytes()) && matcher.is_hidden(path)
        };
        self.0.is_empty() || self.0.iter().any(matches)
    }
}
