use stockade_changes::*;

use crate::support::*;

#[test]
fn the_diff_starts_with_what_needs_a_closer_look() {
    let scene = Scene::plain("seq 20 >file; put script; mkdir d; ln -s .. d/up");
    let (stage, _) = scene.turn(
        defaults(),
        r"seq 20 | sed s/^10/ten/ >file; put build.rs; put .github/workflows/ci.yml; chmod +x script
          ln -s d/up/.. sneaky; ln -s file inside; ln -s .git/hooks h; printf 'a\0' >blob",
    );
    let diff = stage.diff().unwrap();
    let looks: Vec<_> = diff
        .closer_look
        .iter()
        .map(|look| format!("{} {:?}", look.path, look.concern))
        .collect();
    let want = [
        ".github/workflows/ci.yml RunByTools",
        "blob NotShown",
        "build.rs RunByTools",
        "h LinkLeadsOut",
        "script NewExecutable",
        "sneaky LinkLeadsOut",
    ];
    assert_eq!(looks, want);
    assert!(diff.unified(false).starts_with("Needs a closer look:"));
    assert!(
        diff.unified(false)
            .contains("+++ b/file\n@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\ndiff")
    );
    assert!(diff.unified(true).contains("\x1b[32m+ten\x1b[0m"));
    assert!(diff.stat(false).ends_with(" 8 files changed, +6 -1\n"));
    let file = &serde_json::to_value(&diff).unwrap()["files"][3];
    assert_eq!(
        (&file["path"], &file["kind"], &file["added"]),
        (&"file".into(), &"modified".into(), &1.into())
    );
}

#[test]
fn text_stays_text_in_diffs_and_errors() {
    let scene = Scene::plain("");
    let name = "a\x1b[2J\u{202e}\nb";
    let (mut stage, _) = scene.turn(
        defaults().frozen(["tests"]),
        &format!("put 'tests/{name}' '\x1b]0;x\x07 \u{9b}1m \u{2066} \r-'; put '.claude/{name}'; ln -s '/{name}' link"),
    );
    sh(&scene.ws, &format!("put 'tests/{name}' mine"));
    let (diff, error) = (stage.diff().unwrap(), stage.apply(force()).unwrap_err());
    for text in [diff.unified(false), diff.stat(false), error.to_string()] {
        assert!(
            text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)),
            "{text:?}"
        );
        assert!(text.contains(r"a\x1b[2J\xe2\x80\xae\x0ab"));
    }
}

#[test]
fn git_applies_a_patch_of_files_too_large_to_compare() {
    let scene = Scene::plain("put large");
    let (stage, work) = {
        let (mut stage, work) = scene.stage(defaults());
        std::fs::write(
            work.join("large"),
            [&b"a\n"[..], &vec![0; 8 << 20]].concat(),
        )
        .unwrap();
        stage.seal(&NoSecrets).unwrap();
        (stage, work)
    };
    stage
        .write_patch(std::fs::File::create(scene.top.join("patch")).unwrap())
        .unwrap();
    sh(&scene.ws, "git apply ../patch");
    assert!(files(&scene.ws) == files(&work));
}
