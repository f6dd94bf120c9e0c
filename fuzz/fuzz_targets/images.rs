//! The name of an image, and its layers. Each line of the text is an entry, and an empty line starts a layer.
//!
//! Nothing outside the store may change, and the image may hold only files of its own layers.
#![no_main]

#[path = "../../crates/image/tests/it/build.rs"]
mod build;

use build::{Packed, Tar};
use stockade_fuzz::{Node, Scratch, tree};
use stockade_image::{Source, Store};

libfuzzer_sys::fuzz_target!(|text: &str| {
    name(text);
    layers(text);
});

/// A name reads back as it is written, and a reference is a URL's host and path to the letter.
fn name(text: &str) {
    let Ok(source) = text.parse::<Source>() else {
        return;
    };
    let written = source.to_string();
    if source.path().is_some() {
        return assert_eq!(written.parse::<Source>().unwrap(), source);
    }
    assert_eq!(written.parse::<Source>().unwrap().to_string(), written);
    let path = &written[written.find('/').unwrap()..];
    if let Ok(url) = url::Url::parse(&format!("https://{written}")) {
        assert_eq!((url.username(), url.path()), ("", path));
    }
}

fn layers(text: &str) {
    let Some(scratch) = Scratch::for_input(text) else {
        return;
    };
    scratch.write("decoy/file", "outside");
    let place = |path: &str| scratch.place(path).to_str().unwrap().to_owned();
    let entry = |layer: Tar, line: &str| match Vec::from_iter(line.split(' '))[..] {
        ["file", path] => layer.file(&place(path), "inside"),
        ["folder", path] => layer.folder(&place(path)),
        ["link", path, target] => layer.link(&place(path), &place(target)),
        ["hard", path, target] => layer.hard_link(&place(path), &place(target)),
        _ => layer,
    };
    let layers = text.split("\n\n").take(8);
    let image = Packed::of(layers.map(|lines| lines.lines().fold(Tar::default(), entry)));
    let layout = image.write(&scratch.join("layout"));
    let outside = || {
        let mut all = tree(&scratch.join(""));
        all.retain(|path, _| !path.starts_with("store"));
        all
    };
    let before = outside();
    let unpacked = Store::new(scratch.join("store")).get(&Source::at(layout));
    assert_eq!(outside(), before);
    for (path, node) in unpacked.iter().flat_map(|image| tree(&image.root)) {
        if let Node::File { content, .. } = node {
            assert_eq!(content, "inside");
            assert!(
                !path
                    .file_name()
                    .unwrap()
                    .as_encoded_bytes()
                    .starts_with(b".wh.")
            );
        }
    }
}
