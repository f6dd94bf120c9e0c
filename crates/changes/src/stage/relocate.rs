//! Makes the copy of an ignored folder lead to its own tree, where that tree is used at its own path.
//!
//! Links and Python environments name the folder in which they were made: the checkout, or a set-up's copy.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::TreePath;

/// A larger file is no script or list of paths.
pub(super) const MAX_BYTES: u64 = 1 << 20;

/// A longer path is not tried as a link to the checkout.
const MAX_NAMED_BYTES: usize = 512;

pub(super) struct Relocation<'a> {
    pub(super) checkout: &'a Path,
    /// Holds the stage's throwaway copies, each in a folder of its own.
    pub(super) copies: PathBuf,
    pub(super) tree: &'a Path,
}

impl Relocation<'_> {
    pub(super) fn link(&self, target: PathBuf) -> PathBuf {
        match target.is_absolute() {
            true => OsString::from_vec(self.text(target.as_os_str().as_bytes())).into(),
            false => target,
        }
    }

    /// Whether an installer writes absolute paths into such a file. Other files stay as they are,
    /// since a checkout at `/app` or `/src` would match much that is no path.
    pub(super) fn applies_to(path: &TreePath, is_environment: impl Fn(&TreePath) -> bool) -> bool {
        let (name, folder) = (String::from_utf8_lossy(path.name()), path.parent());
        match folder.name() {
            b"bin" => is_environment(&folder.parent()),
            b".bin" => true,
            b"site-packages" => {
                name.ends_with(".pth") || name.ends_with(".egg-link") || name.contains("editable")
            }
            _ => name == "pyvenv.cfg" || name == "direct_url.json",
        }
    }

    /// Replaces each whole path. A program, which has a NUL, stays as it is.
    pub(super) fn text(&self, text: &[u8]) -> Vec<u8> {
        if text.contains(&0) {
            return text.to_vec();
        }
        let (mut made, mut rest) = (Vec::with_capacity(text.len()), text);
        while let Some((byte, after)) = rest.split_first() {
            let starts_path = made.ends_with(b"file://") || made.last().is_none_or(is_separator);
            match starts_path.then(|| self.after_top(rest)).flatten() {
                Some(after) => {
                    made.extend(self.tree.as_os_str().as_bytes());
                    rest = after;
                }
                None => {
                    made.push(*byte);
                    rest = after;
                }
            }
        }
        made
    }

    /// What follows, if the text starts with the top folder of another tree.
    fn after_top<'t>(&self, text: &'t [u8]) -> Option<&'t [u8]> {
        let in_copies = text.strip_prefix(self.copies.as_os_str().as_bytes());
        let after = match in_copies.and_then(|rest| rest.strip_prefix(b"/")) {
            Some(rest) => rest.get(rest.iter().take_while(|it| it.is_ascii_hexdigit()).count()..),
            None => text.strip_prefix(self.checkout.as_os_str().as_bytes()),
        };
        after
            .filter(|after| after.first().is_none_or(ends_name))
            .or_else(|| self.after_link_to_checkout(text))
    }

    /// The same, if the text names the checkout through a link, as the shell that made an environment may have.
    fn after_link_to_checkout<'t>(&self, text: &'t [u8]) -> Option<&'t [u8]> {
        text.strip_prefix(b"/")?;
        let lengths = 2..=text.len().min(MAX_NAMED_BYTES);
        for length in lengths.filter(|length| text.get(*length).is_none_or(ends_name)) {
            let (top, after) = text.split_at(length);
            match Path::new(OsStr::from_bytes(top)).canonicalize() {
                Ok(end) if end == self.checkout => return Some(after),
                // A name may go on after a space, but nothing lies beneath one that is missing.
                Err(_) if !after.starts_with(b" ") => break,
                _ => {}
            }
        }
        None
    }
}

fn ends_name(byte: &u8) -> bool {
    *byte == b'/' || is_separator(byte)
}

fn is_separator(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || b"\"'=!:;()".contains(byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_move() {
        let relocation = Relocation {
            checkout: "/app".as_ref(),
            copies: "/state/copies".into(),
            tree: "/tree".as_ref(),
        };
        let text = "#!/app/.venv/bin/python\n/app\n'/app/src' file:///app /state/copies/0af3/x\n/apple /usr/app http://host/app";
        let moved = "#!/tree/.venv/bin/python\n/tree\n'/tree/src' file:///tree /tree/x\n/apple /usr/app http://host/app";
        assert_eq!(relocation.text(text.as_bytes()), moved.as_bytes());
        assert_eq!(relocation.text(b"/app\n\0"), b"/app\n\0");
    }

    #[test]
    fn a_path_through_a_link_to_the_checkout_moves() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(top.join("disk/app")).unwrap();
        std::os::unix::fs::symlink("disk", top.join("my code")).unwrap();
        let relocation = Relocation {
            checkout: &top.join("disk/app"),
            copies: "/state/copies".into(),
            tree: "/tree".as_ref(),
        };
        let code = format!("{}/my code", top.display());
        let text = format!("#!{code}/app/bin/python\n'{code}/app' {code}/apple {code}");
        let moved = format!("#!/tree/bin/python\n'/tree' {code}/apple {code}");
        assert_eq!(relocation.text(text.as_bytes()), moved.as_bytes());
    }
}
