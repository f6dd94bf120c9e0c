//! Names, layouts, archives and configs.

use std::fs;
use std::path::Path;

use serde_json::json;
use stockade_image::ErrorKind::{BadName, Invalid, NotFound, WrongDigest};
use stockade_image::{Digest, Source};

use crate::build::{MANIFEST, Packed, architecture, blob_path, descriptor, gzip};
use crate::support::{Bench, listing, refused, tar};

#[test]
fn the_text_alone_says_where_an_image_is() {
    let pin = Digest::of("");
    for (text, meant) in [
        ("python", "docker.io/library/python:latest"),
        ("index.docker.io/a/b__c:V1.0", "docker.io/a/b__c:V1.0"),
        ("localhost/a", "localhost/a:latest"),
        ("host:5000", "docker.io/library/host:5000"),
        ("host:5000/a/b", "host:5000/a/b:latest"),
        ("[::1]:5000/a:1", "[::1]:5000/a:1"),
    ] {
        let source: Source = format!("{text}@{pin}").parse().unwrap();
        assert_eq!(source.to_string(), format!("{meant}@{pin}"));
    }
    for path in [
        "/a",
        "./a",
        "~/a",
        "conf/../a",
        "out/A b.tar",
        "a.tar.gz",
        "./me@2/a",
        "./a@b",
    ] {
        assert_eq!(
            path.parse::<Source>().unwrap().path(),
            Some(Path::new(path))
        );
    }
    for bad in [
        "",
        "Python",
        "a:",
        "a//b",
        "a b",
        "a:b?c",
        "a.test/b#c",
        "me@a.test/b",
        "a.test:99999/b",
        "docker://a",
        "a@sha256:12",
        "./a@sha512:12",
    ] {
        assert_eq!(bad.parse::<Source>().unwrap_err().kind(), BadName, "{bad}");
    }
}

#[test]
fn every_kind_of_archive_gives_the_same_files() {
    let one = tar().file("a", "1");
    let image = Packed::of([one.clone(), tar().file("a", "2").file("b", "2"), one]);
    let files = image.files().into_iter();
    let layout = files.fold(tar(), |it, (name, bytes)| {
        it.file(&format!("./{name}"), bytes)
    });
    let id = Digest::of(image.config());
    for (archive, digest) in [
        (image.saved(), id),
        (gzip(&image.saved()), id),
        (layout.0, image.digest()),
    ] {
        let bench = Bench::new();
        fs::write(bench.path("archive"), archive).unwrap();
        let found = bench.get(bench.path("archive")).unwrap();
        assert_eq!(
            (listing(&found.root), found.digest),
            (vec!["a=1".into(), "b=2".into()], digest)
        );
    }
}

#[test]
fn image_unpack_a_pin_refuses_another_image_and_outlives_its_source() {
    let (bench, image) = (Bench::new(), Packed::of([tar().file("a", "1")]));
    let layout = image.write(&bench.path("layout"));
    let wrong = bench.get(format!("{layout}@{}", Digest::of("another")));
    refused(
        wrong,
        WrongDigest,
        &format!("it has the digest {}", image.digest()),
    );
    assert_eq!(bench.kept("layers"), 0);

    let mut saved = image.saved();
    let at = saved.windows(5).position(|it| it == b"\"os\":").unwrap();
    saved[at + 1] = b'x';
    fs::write(bench.path("saved.tar"), saved).unwrap();
    refused(
        bench.get(bench.path("saved.tar")),
        WrongDigest,
        "its config",
    );

    let first = bench.get(&layout).unwrap();
    fs::remove_dir_all(&layout).unwrap();
    assert_eq!(
        bench.get(format!("{layout}@{}", first.digest)).unwrap(),
        first
    );
    refused(bench.get(layout), NotFound, "no such file");
}

#[test]
fn an_index_gives_this_machines_image_and_several_images_need_a_digest() {
    let bench = Bench::new();
    let (layout, names) = (bench.path("layout"), ["s390x", architecture()]);
    let images = names.map(|name| Packed::of([tar().file("for", name)]));
    let mut listed = images.each_ref().map(|image| {
        image.write(&layout);
        descriptor(MANIFEST, &image.manifest())
    });
    let write_index = |listed| {
        fs::write(
            layout.join("index.json"),
            json!({"manifests": listed}).to_string(),
        )
        .unwrap()
    };
    listed[0]["annotations"] = json!({"org.opencontainers.image.ref.name": "first"});
    write_index(json!(listed));
    let first = images[0].digest();
    refused(bench.get(&layout), BadName, &format!("@{first} for first"));
    let chosen = bench.get(format!("{}@{first}", layout.display())).unwrap();
    assert_eq!(listing(&chosen.root), ["for=s390x"]);

    for (entry, name) in listed.iter_mut().zip(names) {
        entry["platform"] = json!({"os": "linux", "architecture": name});
    }
    let nested = json!({"manifests": listed}).to_string().into_bytes();
    fs::write(layout.join(blob_path(&nested)), &nested).unwrap();
    write_index(json!([descriptor("index", &nested)]));
    let found = bench.get(&layout).unwrap();
    assert_eq!(listing(&found.root), [format!("for={}", architecture())]);
    assert_eq!(found.digest, Digest::of(&nested));

    write_index(json!([listed[0]]));
    refused(bench.get(&layout), Invalid, "no image for linux/");
    let mut foreign = images[0].clone();
    foreign.config["os"] = json!("windows");
    refused(bench.unpack(&foreign), Invalid, "it is for windows/");
}

#[test]
fn the_config_gives_variables_a_folder_and_a_home() {
    let bench = Bench::new();
    let passwd = tar().file(
        "etc/passwd",
        "root:x:0:0::/root:/bin/sh\napp:x:7:7::/home/app:/bin/sh\n",
    );
    let get = |process| bench.unpack(&Packed::of([passwd.clone()]).with(process));
    let image =
        get(json!({"Env": ["A=1", "A=b=c", "bare"], "WorkingDir": "../srv/./app", "User": "7:0"}))
            .unwrap();
    assert_eq!(Vec::from_iter(image.env.keys()), ["A", "PATH"]);
    assert_eq!(image.env["A"], "b=c");
    assert_eq!(image.workdir.as_deref(), Some(Path::new("/srv/app")));
    assert_eq!(image.home, Path::new("/home/app"));
    assert!(image.root.join("srv/app").is_dir());

    let image =
        get(json!({"Env": ["HOME=/h", "PATH=/p"], "WorkingDir": "/", "User": "app"})).unwrap();
    assert_eq!(
        (image.workdir, image.home, &*image.env["PATH"]),
        (None, "/h".into(), "/p")
    );
    assert_eq!(get(json!(null)).unwrap().home, Path::new("/root"));
    refused(
        get(json!({"WorkingDir": "/etc/passwd"})),
        Invalid,
        "WORKDIR",
    );
    refused(get(json!({"Env": ["A=\0"]})), Invalid, "NUL");
}

#[test]
fn what_is_no_image_is_refused_with_the_fix() {
    let bench = Bench::new();
    for (name, bytes) in [
        ("empty", vec![]),
        ("text", vec![b'x'; 2000]),
        ("files", tar().file("bin/sh", "").0),
    ] {
        fs::write(bench.path(name), bytes).unwrap();
        refused(bench.get(bench.path(name)), Invalid, "setting `rootfs`");
    }
    refused(bench.get(bench.path("")), Invalid, "setting `rootfs`");
    let made = std::process::Command::new("mkfifo")
        .arg(bench.path("pipe"))
        .status();
    assert!(made.unwrap().success());
    refused(bench.get(bench.path("pipe")), Invalid, "not a regular file");

    let mut image = Packed::of([tar().file("a", "1")]);
    let layout = image.write(&bench.path("layout"));
    fs::remove_file(Path::new(&layout).join(blob_path(&image.layers[0]))).unwrap();
    refused(bench.get(layout), NotFound, "layer 1: it lacks");
    image.layers.clear();
    refused(bench.unpack(&image), Invalid, "0 layers and its config 1");
    let cut = tar().header(tar::EntryType::Regular, "a", 0o644, 100, "");
    refused(bench.unpack(&Packed::of([cut])), Invalid, "damaged");
}
