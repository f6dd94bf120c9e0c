use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use stockade_verdict::CheckStatus;
use stockade_verdict::receipt::*;

use crate::receipt::{receipt, trusting};

#[test]
fn signer_trust_comes_from_the_verifiers_list_and_not_from_the_receipt() {
    let [ci, local, stranger] = [(); 3].map(|()| SigningKey::generate().unwrap());
    let trust = trusting(&ci, Level::Ci)
        .key("laptop", local.public_key(), Level::SameUser)
        .unwrap();
    let posing = |key: &SigningKey| {
        let mut run = Run::new("ci");
        run.label = Some("ci".into());
        run.policy = serde_json::json!({"level": "ci", "public_key": key.public_key().to_pem()});
        let envelope = receipt(CheckStatus::Passed, run).sign(key).unwrap();
        envelope.replace(
            &key.public_key().id().to_string(),
            &ci.public_key().id().to_string(),
        )
    };
    let needs_ci = Requirements::new().level(Level::Ci);
    trust
        .verify(posing(&ci).as_bytes())
        .unwrap()
        .require(&needs_ci)
        .unwrap();

    let verified = trust.verify(posing(&local).as_bytes()).unwrap();
    assert_eq!(
        (verified.signer(), verified.level()),
        ("laptop", Level::SameUser)
    );
    assert_eq!(
        verified.require(&needs_ci).unwrap_err().kind(),
        ErrorKind::Level
    );
    assert_eq!(
        trust
            .verify(posing(&stranger).as_bytes())
            .unwrap_err()
            .kind(),
        ErrorKind::BadSignature
    );
    assert_eq!(
        Trust::new()
            .verify(posing(&ci).as_bytes())
            .unwrap_err()
            .kind(),
        ErrorKind::UnknownSigner
    );
    assert!(trust.key("again", local.public_key(), Level::Ci).is_err());
}

#[test]
fn signer_trust_a_key_in_a_workspace_or_mount_is_refused() {
    let base = tempfile::tempdir().unwrap();
    let at = |path: &str| base.path().join(path);
    for folder in ["work/deep", "mount", "work-safe"] {
        fs::create_dir_all(at(folder)).unwrap();
    }
    for path in [
        "work/deep/key",
        "mount/key",
        "granted",
        "work-safe/key",
        "work-safe/twin",
    ] {
        SigningKey::generate().unwrap().write(at(path)).unwrap();
    }
    symlink(at("work/deep/key"), at("into")).unwrap();
    symlink("../work-safe", at("work/out")).unwrap();
    symlink("work/out/key", at("through")).unwrap();
    symlink("mount", at("alias")).unwrap();
    symlink("work-safe/key", at("fine")).unwrap();
    symlink("loop", at("loop")).unwrap();
    fs::hard_link(at("work-safe/twin"), at("work/twin")).unwrap();

    let exposed = Exposed::new([at("work"), at("alias"), at("granted")]);
    for path in [
        "work/deep/key",
        "mount/key",
        "granted",
        "into",
        "work/out/key",
        "through",
        "work-safe/../work/deep/key",
        "work-safe/twin",
    ] {
        assert_eq!(
            SigningKey::read(at(path), &exposed).unwrap_err().kind(),
            ErrorKind::Exposed,
            "{path}"
        );
    }
    for path in ["work-safe/key", "fine", "work/../work-safe/key"] {
        SigningKey::read(at(path), &exposed).unwrap();
    }
    assert_eq!(
        SigningKey::read(at("loop"), &exposed).unwrap_err().kind(),
        ErrorKind::Io
    );
    assert!(SigningKey::read_or_generate(at("work/state/key"), &exposed).is_err());
    assert!(!at("work/state").exists());
}

#[test]
fn racing_first_uses_share_one_private_key() {
    let base = tempfile::tempdir().unwrap();
    let path = base.path().join("state/key");
    let first_use = || {
        SigningKey::read_or_generate(&path, &Exposed::new([""; 0]))
            .unwrap()
            .public_key()
    };
    let keys = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(first_use))
            .map(|thread| thread.join().unwrap())
    });
    let public = PublicKey::read(SigningKey::public_path(&path)).unwrap();
    assert!(keys.iter().all(|key| *key == public));
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert!(SigningKey::generate().unwrap().write(&path).is_err());
    assert_eq!(first_use(), public);
    assert!(
        PublicKey::read(&path)
            .unwrap_err()
            .to_string()
            .contains("private key")
    );
}

#[test]
fn a_label_list_reads_as_editors_save_it() {
    let base = tempfile::tempdir().unwrap();
    let path = base.path().join("labels");
    let wide: Vec<u8> = "\u{feff}a\r\nb c\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [
        &b"a\nb c"[..],
        b"\xef\xbb\xbfa \r\n\r\n\"b c\"\r\n",
        b"a\rb c\r",
        &wide,
    ] {
        fs::write(&path, bytes).unwrap();
        let labels = Labels::read(&path).unwrap();
        assert_eq!(labels.compare(["b c", "a"]), LabelReport::default());
        let report = labels.compare(["a", "a", "d"]);
        assert_eq!(
            [report.missing, report.duplicate, report.unexpected],
            [["b c"], ["a"], ["d"]]
        );
    }
    fs::write(&path, "\n").unwrap();
    assert!(Labels::read(&path).is_err());
}

#[cfg(feature = "trust-file")]
#[test]
fn a_trust_file_gives_levels_and_names_its_mistakes() {
    let base = tempfile::tempdir().unwrap();
    let key = SigningKey::generate().unwrap();
    key.write(base.path().join("ci")).unwrap();
    let read = |text: &str| {
        fs::write(base.path().join("trust.toml"), text).unwrap();
        Trust::read(base.path().join("trust.toml"))
    };
    let envelope = receipt(CheckStatus::Passed, Run::new("a"))
        .sign(&key)
        .unwrap();
    let entry = "[[key]]\nlevel = 'ci'\nfile = 'ci.pub'\n";
    let pasted = format!(
        "\u{feff}[[key]]\r\nlevel = 'CI'\r\npem = '''\r\n  {}'''",
        key.public_key().to_pem().replace('\n', "\r\n  ")
    );
    for text in [entry, &pasted] {
        assert_eq!(
            read(text)
                .unwrap()
                .verify(envelope.as_bytes())
                .unwrap()
                .level(),
            Level::Ci
        );
    }
    for (text, says) in [
        (String::new(), "lists no key"),
        (entry.repeat(2), "key 2: this key is already listed"),
        (
            entry.replace("'ci'", "'root'"),
            "line 2: \"root\" is not a level",
        ),
        (
            entry.replace("file", "path"),
            "line 3: unknown field `path`",
        ),
        (entry.replace("level = 'ci'\n", ""), "missing field `level`"),
        (format!("version = 2\n{entry}"), "only version 1"),
    ] {
        let error = read(&text).unwrap_err().to_string();
        assert!(error.contains(says), "{error}");
    }
}

#[test]
fn a_receipt_must_have_passed_unless_any_outcome_is_asked_for() {
    let key = SigningKey::generate().unwrap();
    let trust = Trust::new().key("ci", key.public_key(), Level::Ci).unwrap();
    let failed = receipt(CheckStatus::Failed { code: 1 }, Run::new("run"));
    let verified = trust.verify(failed.sign(&key).unwrap().as_bytes()).unwrap();
    let refusal = verified.require(&Requirements::new()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::NotPassed);
    verified
        .require(&Requirements::new().any_outcome())
        .unwrap();
}
