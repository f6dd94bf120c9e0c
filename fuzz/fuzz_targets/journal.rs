//! Transactions against a model of the tree: a commit makes all its changes, and a failed or killed
//! one makes none. `kill N` and `fail N` stop at the Nth step; `damage OLD NEW` edits the journal left.
#![no_main]

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use stockade_confine::{Root, Transaction};
use stockade_fuzz::{Node, Scratch, Tree, halves, steps, tree};

libfuzzer_sys::fuzz_target!(|script: &str| {
    let Some(world) = Scratch::for_input(script) else {
        return;
    };
    for path in ["root/a", "root/d/a", "root/d/e/a", "out/a", "store/lock"] {
        world.write(path, path);
    }
    symlink("../out", world.join("root/l")).unwrap();
    let open = |name| Root::open_ambient(world.join(name)).unwrap();
    let (root, store) = (open("root"), open("store"));
    let begin = || Transaction::begin(&root, &store, Duration::ZERO);
    let (before, outside) = (tree(root.path()), tree(&world.join("out")));

    let mut transaction = begin().unwrap();
    let (mut model, mut stop, mut damage) = (Model::default(), None, None);
    for (number, (verb, rest)) in steps(script).take(10).enumerate() {
        match verb {
            "kill" | "fail" => stop = rest.parse::<u64>().ok().map(|step| (verb, step)),
            "damage" => damage = Some(halves(rest)),
            _ if rest.starts_with('/') => {}
            _ => drop(model.ask(&mut transaction, verb, rest, number)),
        }
    }
    assert_eq!(tree(root.path()), before, "a change before the commit");

    // Unwinding leaves the journal and the tree as a killed process would.
    let ended = catch_unwind(AssertUnwindSafe(|| {
        transaction.commit_with(|done, _| match stop {
            Some(("kill", step)) if step == done => resume_unwind(Box::new(())),
            Some((_, step)) if step == done => Err(io::Error::other("stop")),
            _ => Ok(()),
        })
    }));
    if stop.is_none() && model.has_no_conflict(&before) {
        assert!(matches!(ended, Ok(Ok(()))), "{ended:?}");
    }
    if let (Err(_), Some((old, new))) = (&ended, damage) {
        let journal = fs::read_to_string(world.join("store/journal")).unwrap();
        world.write("store/journal", journal.replacen(old, new, 1));
        let (left, kept) = (tree(root.path()), tree(store.path()));
        if let Err(error) = begin() {
            if error.kind() == stockade_confine::ErrorKind::Journal {
                assert_eq!(tree(store.path()), kept, "the old contents are gone");
                assert_eq!(tree(root.path()), left);
            }
        } else if !journal.contains(old) {
            assert_eq!(tree(root.path()), before);
        }
    } else {
        let recovery = begin().unwrap().recovery().cloned();
        assert_eq!(recovery.map(|it| it.kept), ended.is_err().then(Vec::new));
        let expected = match ended {
            Ok(Ok(())) => model.apply(before),
            _ => before,
        };
        assert_eq!(tree(root.path()), expected);
        assert_eq!(tree(store.path()).len(), 1, "only the lock stays");
    }
    assert_eq!(tree(&world.join("out")), outside);
});

#[derive(Default)]
struct Model {
    wanted: BTreeMap<PathBuf, Option<Node>>,
    pruned: BTreeSet<PathBuf>,
}

impl Model {
    fn ask(&mut self, real: &mut Transaction, verb: &str, path: &str, number: usize) -> Option<()> {
        let plain = PathBuf::from_iter(Path::new(path).iter().filter(|name| *name != "."));
        let node = match verb {
            "write" => {
                let (content, executable) = (number.to_string(), number % 2 == 1);
                let mode = if executable { 0o755 } else { 0o644 };
                real.write(path, content.as_bytes(), mode).ok()?;
                Some(Node::File {
                    content,
                    executable,
                })
            }
            "link" => {
                real.symlink_unchecked("../out", path).ok()?;
                Some(Node::Link("../out".into()))
            }
            "rm" => real.remove_file(path).ok().map(|()| None)?,
            "prune" => {
                real.remove_dir_if_empty(path).ok()?;
                self.pruned.insert(plain);
                return Some(());
            }
            _ => return None,
        };
        self.wanted.insert(plain, node);
        Some(())
    }

    /// Whether each change is to a file, in folders that are there, so that a commit must succeed.
    fn has_no_conflict(&self, tree: &Tree) -> bool {
        let is_plain = |(path, node): (&PathBuf, &Option<Node>)| {
            let parent = path.parent().filter(|it| *it != Path::new(""));
            parent.is_none_or(|parent| tree.get(parent) == Some(&Node::Folder))
                && match tree.get(path) {
                    Some(found) => matches!(found, Node::File { .. }),
                    None => node.is_some() && path.as_os_str().len() < 100,
                }
        };
        self.pruned.is_empty() && self.wanted.iter().all(is_plain)
    }

    fn apply(self, mut tree: Tree) -> Tree {
        tree.retain(|path, _| !matches!(self.wanted.get(path), Some(None)));
        for folder in self.pruned.iter().rev() {
            let alone = tree.keys().filter(|path| path.starts_with(folder)).count() == 1;
            if alone && tree[folder] == Node::Folder {
                tree.remove(folder);
            }
        }
        for (path, node) in self.wanted {
            let Some(node) = node else { continue };
            for parent in path.ancestors().skip(1).filter(|it| *it != Path::new("")) {
                let found = tree.entry(parent.into()).or_insert(Node::Folder);
                assert_eq!(*found, Node::Folder, "{parent:?} was replaced unasked");
            }
            tree.insert(path, node);
        }
        tree
    }
}
