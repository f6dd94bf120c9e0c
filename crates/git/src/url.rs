//! The addresses of remotes.

use stockade_text::UrlParts;

/// Whether git reaches this address over the network, with no helper. A local path would run that repository's hooks on a push.
pub(crate) fn is_network_url(url: &[u8]) -> bool {
    let url = String::from_utf8_lossy(url);
    let rest = match url.split_once("://") {
        Some(("https" | "http" | "ssh" | "git", rest)) => rest,
        None if url
            .split_once(':')
            .is_some_and(|(host, _)| !host.contains('/')) =>
        {
            &url
        }
        _ => return false,
    };
    rest.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !rest.contains("::")
        && !rest.contains("@-")
}

/// Takes the places where tokens are kept out of each URL in `text`: its user, password and query. The user of an ssh URL stays,
/// since it is an account's name and the URL is wrong without it.
pub fn without_logins(text: &[u8]) -> Vec<u8> {
    let mut clean = Vec::with_capacity(text.len());
    for word in text.split_inclusive(u8::is_ascii_whitespace) {
        let Some(UrlParts { start, login, rest }) = UrlParts::find(word) else {
            clean.extend(word);
            continue;
        };
        let (place, blank) = rest.split_at(rest.trim_ascii_end().len());
        clean.extend(start);
        if let Some(login) =
            login.filter(|_| start.ends_with(b"ssh://") || start.ends_with(b"ssh+git://"))
        {
            clean.extend(until(login, b':'));
            clean.push(b'@');
        }
        clean.extend(until(place, b'?'));
        clean.extend(blank);
    }
    clean
}

fn until(text: &[u8], end: u8) -> &[u8] {
    text.split(|byte| *byte == end).next().unwrap_or(text)
}
