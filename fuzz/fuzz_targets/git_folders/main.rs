//! The files that lead from a work tree to its git folder, and the index there.
#![no_main]

mod index;
mod pointers;

use std::collections::BTreeSet;
use std::path::Path;

use stockade_changes::Snapshot;
use stockade_fuzz::Scratch;

libfuzzer_sys::fuzz_target!(|script: &str| {
    let Some(world) = Scratch::for_input(script) else {
        return;
    };
    if script.starts_with("index") {
        index::check(&world, script);
    } else {
        pointers::check(&world, script);
    }
});

fn make_git_folder(world: &Scratch, path: &str) {
    world.write(&format!("{path}/HEAD"), "ref: refs/heads/main\n");
    for name in ["objects", "refs"] {
        std::fs::create_dir(world.join(path).join(name)).unwrap();
    }
}

/// The ignored files that `stockade-changes` finds in the index. `None` if it refuses the tree.
fn tracked_though_ignored(work_tree: &Path) -> Option<BTreeSet<String>> {
    let snapshot = Snapshot::take(work_tree).ok()?;
    snapshot.digest().ok()?;
    let mut rules = serde_json::json!(snapshot.rules());
    Some(serde_json::from_value(rules["tracked"].take()).unwrap())
}
