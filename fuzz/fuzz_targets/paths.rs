//! Confined paths against cap-std and the kernel, on real trees with decoys beside the root.
//!
//! Each line is an operation: see `ours`. `/root/a` stands for the absolute path of `a`. A script that
//! starts with `guard` runs under patterns, which cap-std does not have.
#![no_main]

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use cap_std::fs::Dir;
use stockade_confine::{Patterns, Root};
use stockade_fuzz::{Scratch, Tree, halves, steps, tree};

libfuzzer_sys::fuzz_target!(|script: &str| {
    let (Some(world), Some(twin)) = (world(script), world(script)) else {
        return;
    };
    let guarded = script.starts_with("guard");
    let mut root = Root::open_ambient(world.join("root")).unwrap();
    if guarded {
        let patterns = Patterns::builder().hide(["h"]).protect(["p"]);
        root = root.with_patterns(patterns.build().unwrap());
    }
    let mut peer = Dir::open_ambient_dir(twin.join("root"), cap_std::ambient_authority())
        .ok()
        .filter(|_| !guarded);
    let fixed = |world: &Scratch| {
        let mut all = tree(&world.join(""));
        all.retain(|path, _| !path.starts_with("root") || (guarded && is_reserved(path)));
        all
    };
    let before: Tree = fixed(&world);

    for (verb, rest) in steps(script).take(10) {
        let (first, second) = halves(rest);
        let (a, b) = (world.place(first), world.place(second));
        let Some(got) = ours(&root, verb, &a, &b) else {
            continue;
        };
        assert_eq!(fixed(&world), before, "{verb} {rest}");
        if let ("read", Ok(content)) = (verb, &got) {
            assert!(content != "decoy" && !(guarded && content == "hidden"));
            let real = root.path().join(&a).canonicalize().unwrap();
            assert_eq!(real, root.path().join(root.resolve(&a).unwrap()));
            assert_eq!(*content, fs::read_to_string(real).unwrap());
        }
        // cap-std takes no absolute path. It also refuses `new/.` and `new/`, where we make `new`.
        let odd = |path: &str| path.ends_with("/.") || path.ends_with('/');
        peer.take_if(|_| a.is_absolute() || b.is_absolute());
        let Some(dir) = &peer else { continue };
        let wanted = theirs(dir, verb, &a, &b);
        if got.is_ok() != wanted.is_ok() && verb != "read" && (odd(first) || odd(second)) {
            peer = None;
            continue;
        }
        assert_eq!(
            got.as_ref().ok(),
            wanted.as_ref().ok(),
            "{got:?} {wanted:?}"
        );
        assert_eq!(tree(root.path()), tree(&twin.join("root")), "{verb} {rest}");
    }
});

fn world(script: &str) -> Option<Scratch> {
    let world = Scratch::for_input(script)?;
    for (path, content) in [
        ("f", "decoy"),
        ("rooted/f", "decoy"),
        ("root/f", "top"),
        ("root/d/f", "deep"),
        ("root/d/h", "hidden"),
        ("root/p/f", "protected"),
    ] {
        world.write(path, content);
    }
    symlink("../rooted", world.join("root/out")).unwrap();
    symlink("..", world.join("root/d/up")).unwrap();
    Some(world)
}

fn is_reserved(path: &Path) -> bool {
    path.iter()
        .any(|name| name.eq_ignore_ascii_case("h") || name.eq_ignore_ascii_case("p"))
}

fn ours(root: &Root, verb: &str, a: &Path, b: &Path) -> Option<stockade_confine::Result<String>> {
    let done = match verb {
        "read" => return Some(root.read_to_string(a)),
        "write" => root.write(a, "new"),
        "mkdir" => root.create_dir(a),
        "rm" => root.remove_file(a),
        "rmdir" => root.remove_dir(a),
        "rmall" => root.remove_all(a),
        "mv" => root.rename(a, b),
        "ln" => root.symlink_unchecked(a, b),
        _ => return None,
    };
    Some(done.map(|()| String::new()))
}

fn theirs(dir: &Dir, verb: &str, a: &Path, b: &Path) -> io::Result<String> {
    let done = match verb {
        "read" => return dir.read_to_string(a),
        "write" => dir.write(a, "new"),
        "mkdir" => dir.create_dir(a),
        "rm" => dir.remove_file(a),
        "rmdir" => dir.remove_dir(a),
        // cap-std would empty a folder that is named by `.` or `..` before it fails.
        "rmall" if a.file_name().is_none() => Err(io::ErrorKind::InvalidInput.into()),
        "rmall" if dir.symlink_metadata(a)?.is_dir() => {
            // So it would with one that is named by a link and a final `/`.
            if dir.symlink_metadata(a.components().as_path())?.is_symlink() {
                return Err(io::ErrorKind::InvalidInput.into());
            }
            // cap-std looks the path up again once the folder is empty, when a link on the way may be gone.
            let real = dir.canonicalize(a)?;
            dir.remove_dir_all(a).or_else(|error| match error.kind() {
                io::ErrorKind::NotFound => dir.remove_dir(real),
                _ => Err(error),
            })
        }
        "rmall" => dir.remove_file(a),
        "mv" => dir.rename(a, dir, b),
        _ => dir.symlink_contents(a, b),
    };
    done.map(|()| String::new())
}
