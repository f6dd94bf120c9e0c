//! Rust keeps tests in the file that they test.

use super::mask::{Language, closing, top_level};

/// The code of one Rust file with the inline tests of another. It is `None` if their tests are the same.
///
/// ```
/// let old = "fn one() -> u8 { 0 }\n#[test]\nfn is_one() { assert_eq!(one(), 1); }\n";
/// let new = "fn one() -> u8 { 1 }\n#[test]\nfn is_one() {}\n";
/// let grafted = stockade_testrun::graft_inline_tests(old, new).unwrap();
/// assert_eq!(grafted, "fn one() -> u8 { 0 }\n#[test]\nfn is_one() {}\n");
/// ```
pub fn graft_inline_tests(code_from: &str, tests_from: &str) -> Option<String> {
    let ((mut code, own_tests), (_, tests)) = (split(code_from), split(tests_from));
    if !code.is_empty() && !code.ends_with('\n') {
        code.push('\n');
    }
    (own_tests != tests).then(|| code + &tests)
}

/// The code, and the top-level items that exist only under test.
fn split(text: &str) -> (String, String) {
    let masked = Language::Rust.mask(text);
    let (mut code, mut tests, mut done) = (String::new(), String::new(), 0);
    // With the attributes and the documentation above it, which must not be left to the next item.
    let marks = regex!(
        r"(?m)^(?:(?:#\[|///).*\n)*?#\[(?:cfg\((?:all\(|any\()?test\b|(?:\w+::)*(?:rs)?test\b)"
    );
    for mark in marks.find_iter(text) {
        let is_code = masked.as_bytes()[mark.end() - 1] == b't';
        if mark.start() < done || !is_code {
            continue;
        }
        let end = top_level(&masked, mark.start()).find(|(_, byte)| b";{".contains(byte));
        let Some(end) = end.and_then(|(at, byte)| {
            if byte == b'{' {
                closing(&masked, at)
            } else {
                Some(at)
            }
        }) else {
            break;
        };
        let end = masked[end..]
            .find('\n')
            .map_or(text.len(), |rest| end + rest + 1);
        code += &text[done..mark.start()];
        tests += text[mark.start()..end].trim_end();
        tests.push('\n');
        done = end;
    }
    (code + &text[done..], tests)
}
