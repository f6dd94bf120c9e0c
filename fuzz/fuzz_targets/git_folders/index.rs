//! The reader of the index against a writer that git vouches for. After `index VERSION`, each line
//! is `track PATH` or `damage OFFSET TEXT`.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use stockade_fuzz::{Scratch, halves, steps};
use stockade_git::{Folders, Index};

/// Ignored files of the work tree.
const PRESENT: [&str; 3] = ["t", "ta", "t-"];

pub fn check(world: &Scratch, script: &str) {
    let values =
        |wanted| steps(script).filter_map(move |(verb, it)| (verb == wanted).then_some(it));
    let version = 2 + script.as_bytes().get("index ".len()).unwrap_or(&0) % 3;
    let names =
        BTreeSet::from_iter(values("track").filter(|it| !it.is_empty() && !it.contains('\0')));
    let sound = encode(version, &names);
    let mut bytes = sound.clone();
    for (offset, text) in values("damage").map(halves) {
        let rest = bytes.iter_mut().skip(offset.parse().unwrap_or(usize::MAX));
        // A character stands for its lowest byte, so that text can spell any.
        rest.zip(text.chars())
            .for_each(|(byte, new)| *byte = new as u8);
    }
    crate::make_git_folder(world, "ws/.git");
    world.write("ws/.git/index", &bytes);
    world.write("ws/.gitignore", "t*\n");
    for name in PRESENT {
        world.write(&format!("ws/{name}"), "");
    }

    let top = world.join("ws");
    let is_plain = |path: &Path| {
        path.components()
            .all(|it| matches!(it, Component::Normal(_)))
    };
    let index = Index::read(&Folders::of(&top).unwrap().unwrap()).unwrap_or_default();
    let found = BTreeSet::from_iter(
        index
            .entries()
            .iter()
            .filter_map(|it| it.plain_path())
            .map(PathBuf::from),
    );
    assert!(
        found.iter().all(|path| is_plain(path)),
        "it leaves the tree"
    );
    let tracked = crate::tracked_though_ignored(&top);
    if bytes != sound {
        return;
    }
    let listed = stockade_fuzz::git(&top, &["ls-files", "-z"]).unwrap();
    let listed = str::from_utf8(&listed).unwrap().split_terminator('\0');
    assert_eq!(BTreeSet::from_iter(listed), names);
    let plain = names.iter().map(PathBuf::from).filter(|it| is_plain(it));
    assert_eq!(found, plain.collect());
    let is_tracked = |file: &&str| names.iter().any(|it| it.split('/').next() == Some(file));
    let expected = PRESENT.into_iter().filter(is_tracked).map(String::from);
    assert_eq!(tracked, Some(expected.collect()));
}

pub fn encode(version: u8, names: &BTreeSet<&str>) -> Vec<u8> {
    let count = (names.len() as u32).to_be_bytes();
    let mut bytes = [&b"DIRC\0\0\0"[..], &[version], &count].concat();
    let mut last = &b""[..];
    for name in names.iter().map(|name| name.as_bytes()) {
        let (start, extended) = (bytes.len(), version > 2 && name.len() % 2 == 0);
        bytes.extend(
            [
                &[0; 24][..],
                &0o100644_u32.to_be_bytes(),
                &[0; 12],
                &[1; 20],
            ]
            .concat(),
        );
        bytes.extend((name.len().min(0xfff) as u16 | u16::from(extended) << 14).to_be_bytes());
        bytes.extend(if extended { &[0x20, 0][..] } else { &[] });
        if version == 4 {
            let shared = name.iter().zip(last).take_while(|(a, b)| a == b).count();
            let dropped = last.len() - shared;
            bytes.extend((dropped >= 128).then(|| 0x80 | (dropped / 128 - 1) as u8));
            bytes.push((dropped % 128) as u8);
            bytes.extend([&name[shared..], &[0]].concat());
        } else {
            bytes.extend(name);
            bytes.resize(start + (bytes.len() + 1 - start).next_multiple_of(8), 0);
        }
        last = name;
    }
    // Git takes a checksum of zeros for none.
    bytes.extend([0; 20]);
    bytes
}
