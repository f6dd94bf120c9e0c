//! What layers come to, and what none can do.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::json;
use stockade_image::ErrorKind::{Invalid, Stopped, TooLarge, WrongDigest};
use stockade_image::Limits;
use tar::EntryType;

use crate::build::{Packed, TIME, blob_path, gzip};
use crate::support::{Bench, listing, refused, tar};

#[test]
fn a_whiteout_removes_from_lower_layers_alone() {
    let lower = [
        "gone",
        "tree/a/b",
        "opaque/old",
        "opaque/deep/old",
        "again",
        "kept",
    ];
    let lower = lower
        .iter()
        .fold(tar(), |layer, path| layer.file(path, "1"));
    let upper = tar()
        .file(".wh.gone", "")
        .file("./.wh.tree", "")
        .file("opaque/deep/new", "2")
        .file("opaque/.wh..wh..opq", "")
        .file("again", "2")
        .file(".wh.again", "")
        .file("nowhere/.wh.nothing", "");
    assert_eq!(
        Bench::new().join([lower, upper]),
        ["again=2", "kept=1", "opaque/deep/new=2"]
    );
}

#[test]
fn a_folder_that_replaces_a_link_leaves_its_target_alone() {
    let lower = tar().file("real/a", "1").link("way", "real");
    let upper = tar()
        .folder("way")
        .file("way/.wh..wh..opq", "")
        .file("way/b", "2");
    assert_eq!(Bench::new().join([lower, upper]), ["real/a=1", "way/b=2"]);
}

#[test]
fn an_entry_replaces_any_other_kind_and_folders_merge() {
    let lower = tar()
        .file("a/x", "1")
        .file("b", "1")
        .file("c/x", "1")
        .file("d", "1")
        .folder("usr/lib")
        .link("lib", "usr/lib");
    let upper = tar()
        .file("a", "2")
        .folder("b")
        .folder("c")
        .file("c/y", "2")
        .entry(EntryType::Char, "d", 0o666, b"")
        .file("lib/z", "2")
        .hard_link("same", "c/x")
        .file("c/x", "2");
    assert_eq!(
        Bench::new().join([lower, upper]),
        [
            "a=2",
            "b/",
            "c/x=2",
            "c/y=2",
            "lib->usr/lib",
            "same=1",
            "usr/lib/z=2"
        ]
    );
}

#[test]
fn image_unpack_no_link_leads_a_write_outside() {
    let bench = Bench::new();
    let decoy = bench.path("decoy");
    fs::create_dir(&decoy).unwrap();
    fs::write(decoy.join("file"), "mine").unwrap();
    let (outside, file) = (decoy.to_str().unwrap(), format!("{}/file", decoy.display()));
    let links = tar()
        .link("absolute", outside)
        .link("relative", "../../../../decoy")
        .link("last", &file);
    let writes = tar()
        .file("absolute/a", "x")
        .file("relative/b", "x")
        .file("absolute/.wh.file", "")
        .file("relative/.wh..wh..opq", "")
        .file(".wh...", "")
        .file("last", "x")
        .file(&format!("{outside}/c"), "x");
    let together = crate::build::Tar([&links.0[..], &writes.0].concat());
    for layers in [vec![together], vec![links, writes]] {
        let inside = bench.join(layers);
        assert_eq!(listing(&decoy), ["file=mine"]);
        let moved = [
            format!("{}/a=x", &outside[1..]),
            format!("{}/c=x", &outside[1..]),
        ];
        for line in moved
            .into_iter()
            .chain(["decoy/b=x".into(), "last=x".into()])
        {
            assert!(inside.contains(&line), "{line} in {inside:?}");
        }
    }
}

#[test]
fn image_unpack_refuses_names_that_climb_and_hard_links_to_the_host() {
    let bench = Bench::new();
    let decoy = bench.path("decoy");
    fs::write(&decoy, "mine").unwrap();
    let top = bench.path("");
    for (layer, words) in [
        (tar().file("../../../../decoy", "x"), "uses `..`"),
        (tar().file("a/../../b", "x"), "uses `..`"),
        (tar().hard_link("a", "../../../../decoy"), "uses `..`"),
        (
            tar().hard_link("a", decoy.to_str().unwrap()),
            "no file of the image",
        ),
        (
            tar()
                .link("l", top.to_str().unwrap())
                .hard_link("a", "l/decoy"),
            "no file of the image",
        ),
        (
            tar().folder("d").hard_link("d/a", "d"),
            "no file of the image",
        ),
        (
            tar().link("a", "b").link("b", "a").file("a/c", "x"),
            "loop of links",
        ),
        (tar().file("a", "x").file("a/b", "x"), "beneath a file"),
        (
            tar().file(&format!("{}\0f\0", "a".repeat(120)), "x"),
            "no file can have",
        ),
        (tar().file(&"a".repeat(256), "x"), "no file can have"),
        (tar().link("a", ""), "no file can have"),
        (tar().file("\x1b[2J/../a", "x"), "[2J"),
    ] {
        let result = bench.unpack(&Packed::of([layer]));
        assert!(!result.as_ref().unwrap_err().to_string().contains('\x1b'));
        refused(result, Invalid, words);
    }
    assert_eq!(fs::read_to_string(&decoy).unwrap(), "mine");
    assert_eq!(
        (decoy.metadata().unwrap().nlink(), bench.kept("trees")),
        (1, 0)
    );
}

#[test]
fn image_unpack_makes_no_device_or_set_id_file_and_nothing_that_its_owner_cannot_remove() {
    let bench = Bench::new();
    let layer = tar()
        .entry(EntryType::Directory, "shut", 0o2000, b"")
        .entry(EntryType::Regular, "shut/su", 0o6755, b"x")
        .entry(EntryType::Regular, "shadow", 0, b"x")
        .entry(EntryType::Directory, "tmp", 0o1777, b"")
        .entry(EntryType::Block, "disk", 0o666, b"")
        .entry(EntryType::Fifo, "pipe", 0o666, b"");
    let root = bench.unpack(&Packed::of([layer])).unwrap().root;
    assert_eq!(listing(&root), ["shadow=x", "shut/su=x", "tmp/"]);
    let found = ["shut", "shut/su", "shadow", "tmp"].map(|it| root.join(it).metadata().unwrap());
    assert_eq!(found[1].mtime() as u64, TIME);
    assert_eq!(
        found.map(|it| it.mode() & 0o7777),
        [0o700, 0o755, 0o400, 0o1777]
    );
    assert_eq!(bench.path("store").metadata().unwrap().mode() & 0o77, 0);
}

#[test]
fn image_unpack_refuses_any_blob_that_differs_from_its_digest() {
    let plain = Packed::of([tar().file("a", "honest")]);
    for image in [plain.clone(), plain.compressed(gzip)] {
        for blob in image.blobs().chain([image.manifest()]) {
            // The tenth byte of a gzip stream names an operating system, and changes no content.
            let flipped = [9, blob.len() / 2].map(|at| {
                let mut changed = blob.clone();
                changed[at] ^= 1;
                changed
            });
            let resized = [blob[..blob.len() - 1].to_vec(), [&blob[..], b" "].concat()];
            for changed in flipped.into_iter().chain(resized) {
                let bench = Bench::new();
                let layout = image.write(&bench.path("layout"));
                fs::write(bench.path("layout").join(blob_path(&blob)), changed).unwrap();
                refused(bench.get(layout), WrongDigest, "should have sha256:");
                assert_eq!((bench.kept("layers"), bench.kept("trees")), (0, 0));
            }
        }
    }
}

#[test]
fn image_unpack_lets_no_image_poison_a_layer_that_another_will_share() {
    let (bench, honest) = (Bench::new(), Packed::of([tar().file("a", "honest")]));
    let mut forged = honest.clone().with(json!({}));
    forged.layers[0] = tar().file("a", "forged").0;
    refused(bench.unpack(&forged), WrongDigest, "layer 1: its content");
    fs::write(bench.path("saved.tar"), forged.saved()).unwrap();
    refused(
        bench.get(bench.path("saved.tar")),
        WrongDigest,
        "its content",
    );
    assert_eq!(listing(&bench.unpack(&honest).unwrap().root), ["a=honest"]);
}

#[test]
fn image_unpack_refuses_what_is_past_a_limit() {
    let mut bench = Bench::new();
    let mut limits = Limits::default();
    (limits.size, limits.entries) = (64 << 10, 8);
    let zeros = |name, size: usize| tar().file(name, vec![0; size << 10]);
    let deep = tar().file(&format!("{}f", "d/".repeat(129)), "");
    let unlimited = [
        (
            tar().header(EntryType::Regular, "a", 0o644, 33 << 30, ""),
            "image-size",
        ),
        (tar().file(&"a/".repeat(1 << 20), ""), "a header"),
        (deep, "128 folders"),
    ];
    for (layer, words) in unlimited {
        refused(bench.unpack(&Packed::of([layer])), TooLarge, words);
    }
    refused(
        bench.unpack(&Packed::of(vec![tar(); 257])),
        TooLarge,
        "256 layers",
    );
    let wordy = Packed::of([]).with(json!({"Env": ["A".repeat(8 << 20)]}));
    refused(bench.unpack(&wordy), TooLarge, "8 MiB");

    bench.store = bench.store.limits(limits);
    let padded = crate::build::Tar([tar().file("a", "").0, vec![0; 65 << 10]].concat());
    let many = (0..9).fold(tar(), |layer, name| layer.file(&name.to_string(), ""));
    for (layers, words) in [
        (vec![zeros("a", 65)], "image-size"),
        (vec![padded], "image-size"),
        (
            vec![zeros("a", 40), zeros("b", 40)],
            "layer 2: the image is too large",
        ),
        (
            vec![zeros("a", 40), zeros("a", 40)],
            "layer 2: the image is too large",
        ),
        (vec![many], "8 files"),
        (vec![tar().file("1/2/3/4/5/6/7/8/9/f", "")], "8 files"),
    ] {
        refused(
            bench.unpack(&Packed::of(layers).compressed(gzip)),
            TooLarge,
            words,
        );
    }
    // Three of those layers are within the limits by themselves.
    assert_eq!((bench.kept("layers"), bench.kept("trees")), (3, 0));
    bench
        .unpack(&Packed::of([zeros("a", 60)]).compressed(gzip))
        .unwrap();
}

#[test]
fn a_layer_can_be_gzip_or_zstd_in_several_pieces() {
    let image = Packed::of([tar().file("a", "1").file("b", "2")]);
    let zstd = |bytes: &[u8]| compress_to_vec(bytes, CompressionLevel::Fastest);
    let skipped = vec![0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 7, 7];
    for packed in [
        image
            .clone()
            .compressed(|it| [gzip(&it[..700]), gzip(&it[700..])].concat()),
        image.compressed(|it| {
            [
                zstd(&it[..700]),
                skipped.clone(),
                zstd(&it[700..]),
                skipped.clone(),
            ]
            .concat()
        }),
    ] {
        let bench = Bench::new();
        assert_eq!(
            listing(&bench.unpack(&packed).unwrap().root),
            ["a=1", "b=2"]
        );
    }
}

#[test]
fn a_layer_is_unpacked_once_for_all_images_and_callers() {
    let (mut bench, unpacked) = (Bench::new(), Arc::new(AtomicUsize::new(0)));
    let counter = unpacked.clone();
    bench.store = bench
        .store
        .observer(move |_| _ = counter.fetch_add(1, SeqCst));
    let layouts = ["one", "two"].map(|name| {
        Packed::of([tar().file("base", "0"), tar().file(name, "1")]).write(&bench.path(name))
    });
    let inodes = std::thread::scope(|scope| {
        let callers = [0, 1, 0, 1, 0, 1].map(|at| {
            let (bench, layout) = (&bench, &layouts[at]);
            scope.spawn(move || {
                bench
                    .get(layout)
                    .unwrap()
                    .root
                    .join("base")
                    .metadata()
                    .unwrap()
                    .ino()
            })
        });
        callers.map(|caller| caller.join().unwrap())
    });
    assert_eq!(inodes, [inodes[0]; 6]);
    assert_eq!((unpacked.load(SeqCst), bench.kept("trees")), (3, 2));
}

#[test]
fn what_was_cancelled_or_killed_leaves_nothing_behind() {
    let (mut bench, stop) = (Bench::new(), Arc::new(AtomicBool::new(false)));
    let (image, flag, calm) = (
        Packed::of([tar().file("a", "1")]),
        stop.clone(),
        bench.store.clone(),
    );
    bench.store = bench
        .store
        .stopped_by(stop)
        .observer(move |_| flag.store(true, SeqCst));
    refused(bench.unpack(&image), Stopped, "cancelled");
    assert_eq!(bench.kept("layers"), 0);
    let left = bench.path("store/drafts/layers-0");
    fs::create_dir_all(left.join("half")).unwrap();
    bench.store = calm;
    assert_eq!(listing(&bench.unpack(&image).unwrap().root), ["a=1"]);
    assert!(!left.exists());
}
