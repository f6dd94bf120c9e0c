use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use stockade_confine::{ErrorKind::*, Root};

use crate::support::*;

#[test]
fn absolute_paths_and_links_work_inside_unless_strict() {
    on_each_resolver(|scene| {
        scene.link(scene.ws.join("file"), "dir/absolute");
        scene.link(&scene.ws, "top");
        scene.link("../file", "dir/relative");
        let strict = scene.root.clone().strict();
        let absolute = scene.ws.join(".//file");
        for path in [
            "dir/absolute",
            "top/file",
            "dir/../file",
            absolute.to_str().unwrap(),
        ] {
            assert_eq!(scene.root.read(path).unwrap(), b"inside");
            assert_eq!(scene.root.resolve(path).unwrap(), Path::new("file"));
            assert_refused(&strict, &[READS, WRITES], path, Escape);
        }
        assert_eq!(strict.read("dir/relative").unwrap(), b"inside");
        assert_refused(
            &scene.root.clone().no_follow(),
            &[READS, WRITES],
            "dir/relative",
            Symlink,
        );
        assert_eq!(scene.root.list(&scene.ws).unwrap().len(), 3);
        scene.root.write("dir/absolute", "through").unwrap();
        assert_eq!(fs::read(scene.ws.join("file")).unwrap(), b"through");
        assert!(scene.ws.join("dir/absolute").is_symlink());
    });
}

#[test]
fn a_descriptor_answers_to_the_path_it_is_given() {
    on_each_resolver(|scene| {
        scene.link("/mnt/elsewhere/file", "link");
        let open = |path: &Path| fs::File::open(path).unwrap();
        let root = Root::from_fd(open(&scene.ws), "/mnt/elsewhere/").unwrap();
        assert_eq!(root.read("/mnt/elsewhere/link").unwrap(), b"inside");
        assert_eq!(kind(root.read(scene.ws.join("file"))), Some(Escape));
        let dir = cap_std::fs::Dir::from(root.to_unrestricted_fd().unwrap());
        assert_eq!(dir.read("file").unwrap(), b"inside");
        assert!(Root::from_fd(dir, "/a").unwrap().exists("/a/file").unwrap());
        assert_eq!(
            kind(Root::from_fd(open(&scene.ws), "relative")),
            Some(InvalidPath)
        );
        assert!(Root::from_fd(open(&scene.ws.join("file")), "/a").is_err());
    });
}

#[test]
fn a_read_only_root_changes_nothing() {
    on_each_resolver(|scene| {
        let (root, before) = (scene.root.clone().read_only(), picture(&scene.top));
        for path in ["file", "new"] {
            assert_refused(&root, &[WRITES, ENTRY_WRITES], path, ReadOnly);
        }
        assert_eq!(
            kind(root.open_dir("dir").unwrap().write("new", "x")),
            Some(ReadOnly)
        );
        assert_eq!(picture(&scene.top), before);
    });
}

#[test]
fn workspace_untouched_a_write_keeps_the_mode_and_leaves_no_other_file() {
    on_each_resolver(|scene| {
        let file = scene.ws.join("file");
        fs::set_permissions(&file, fs::Permissions::from_mode(0o4751)).unwrap();
        scene.root.write("file", "new").unwrap();
        assert_eq!(file.metadata().unwrap().mode() & 0o7777, 0o751);
        assert!(scene.root.write("dir", "x").is_err());
        assert!(scene.root.write("n".repeat(300), "x").is_err());
        assert_eq!(kind(scene.root.write("absent/file", "x")), Some(NotFound));
        assert_eq!(fs::read_dir(&scene.ws).unwrap().count(), 2);
    });
}

#[test]
fn entries_are_made_moved_and_removed() {
    on_each_resolver(|scene| {
        let (root, ws) = (&scene.root, &scene.ws);
        root.write_with_parents("a/b/c", "text").unwrap();
        root.create_dir_all("a/b").unwrap();
        root.rename("a/b/", "dir/b").unwrap();
        root.hard_link("dir/b/c", "hard").unwrap();
        root.symlink("../hard", "dir/soft").unwrap();
        assert_eq!(fs::read(ws.join("dir/soft")).unwrap(), b"text");
        assert_eq!(root.metadata("dir/soft").unwrap().links, 2);
        root.remove_file("dir/soft").unwrap();
        root.remove_dir("a").unwrap();
        root.remove_all("dir").unwrap();
        let names: Vec<_> = root
            .list(".")
            .unwrap()
            .iter()
            .map(|e| e.name().to_owned())
            .collect();
        assert_eq!(names, ["file", "hard"]);
    });
}

#[test]
fn odd_paths_fail_cleanly() {
    on_each_resolver(|scene| {
        scene.link("loop", "loop");
        scene.link("dir", "link");
        let before = picture(&scene.top);
        for path in ["", "a\0b", &"a/".repeat(3000)] {
            assert_refused(
                &scene.root,
                &[READS, WRITES, ENTRY_WRITES],
                path,
                InvalidPath,
            );
        }
        for path in [".", "dir/..", "link/"] {
            assert_eq!(kind(scene.root.remove_all(path)), Some(InvalidPath));
        }
        for path in ["loop", "file/", "file/x", "absent/../file", "dir"] {
            assert!(scene.root.read(path).is_err(), "{path}");
            assert!(scene.root.write_with_parents(path, "x").is_err(), "{path}");
        }
        assert_eq!(picture(&scene.top), before);
    });
}

#[test]
fn a_walk_can_skip_a_folder() {
    on_each_resolver(|scene| {
        scene.root.create_dir_all("top/a/inner").unwrap();
        scene.root.create_dir_all("top/b/inner").unwrap();
        let mut walk = scene.root.walk("top").unwrap();
        assert_eq!(walk.next().unwrap().unwrap().name(), "a");
        walk.skip_folder();
        let rest: Vec<_> = walk.map(|entry| entry.unwrap().path().to_owned()).collect();
        assert_eq!(rest, ["b", "b/inner"].map(Path::new));
    });
}

#[test]
fn walks_are_bounded_and_removal_is_not() {
    on_each_resolver(|scene| {
        let deep = "d/".repeat(300);
        scene.root.create_dir_all(&deep).unwrap();
        let error = |root: Root| root.walk(".").unwrap().find_map(kind);
        assert_eq!(error(scene.root.clone()), Some(TooLarge));
        assert_eq!(error(scene.root.clone().with_max_depth(300)), None);
        assert_eq!(
            error(scene.root.clone().with_max_depth(300).with_max_entries(9)),
            Some(TooLarge)
        );
        scene.root.set_mode("d/d", 0).unwrap();
        scene.root.remove_all("d").unwrap();
        assert!(!scene.ws.join("d").exists());
    });
}

#[test]
fn a_listing_skips_only_regular_files() {
    let folder = tempfile::tempdir().unwrap();
    let root = stockade_confine::Root::open_ambient(folder.path()).unwrap();
    root.write("kept", "").unwrap();
    root.write("skipped", "").unwrap();
    root.create_dir("folder").unwrap();
    root.symlink("skipped", "link").unwrap();
    let listed = root
        .list_skipping_files(".", |name| name != "kept")
        .unwrap();
    let names: Vec<_> = listed.iter().map(|entry| entry.name()).collect();
    assert_eq!(names, ["folder", "kept", "link"]);
    assert!(
        root.with_max_entries(3)
            .list_skipping_files(".", |_| true)
            .is_err()
    );
}
