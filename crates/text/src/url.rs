//! Where a URL keeps a credential.

/// A text, cut around the login of its first URL.
///
/// A URL parser refuses much that people paste, and that still holds their password. This refuses nothing.
///
/// ```
/// let url = stockade_text::UrlParts::find(b"proxy=http://me:p?s@s@host/a@b").unwrap();
/// assert_eq!(url.start, b"proxy=http://");
/// assert_eq!(url.login.unwrap(), b"me:p?s@s");
/// assert_eq!(url.rest, b"host/a@b");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UrlParts<'a> {
    /// The text up to and including `://`.
    pub start: &'a [u8],
    /// The `user` or `user:password`, without its `@`.
    pub login: Option<&'a [u8]>,
    /// The host and all that follows it.
    pub rest: &'a [u8],
}

impl<'a> UrlParts<'a> {
    /// `None` if the text has no `://`.
    pub fn find(text: &'a [u8]) -> Option<Self> {
        let mark = text.windows(3).position(|mark| mark == b"://")?;
        let (start, rest) = text.split_at(mark + 3);
        // A pasted password can have a `?` or a `#` in it, so only a slash ends the search.
        let authority = rest.split(|byte| *byte == b'/').next()?;
        let at = authority.iter().rposition(|byte| *byte == b'@');
        Some(Self {
            start,
            login: at.map(|at| &rest[..at]),
            rest: at.map_or(rest, |at| &rest[at + 1..]),
        })
    }
}
