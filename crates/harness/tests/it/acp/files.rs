use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use stockade_acp::Files;
use stockade_agents::{Presets, Route};
use stockade_confine::{Patterns, Root};
use stockade_harness::WorkspaceFiles;
use stockade_scripted_agent::Step;

use super::support::*;

fn write(path: &str) -> Step {
    Step::FsWrite {
        path: path.into(),
        content: "changed".into(),
    }
}

#[test]
fn acp_files_obey_the_workspace_policy_and_refuse_with_errors() {
    let folder = tempfile::tempdir().unwrap();
    let (workspace, key) = (folder.path().join("ws"), folder.path().join("key"));
    fs::create_dir(&workspace).unwrap();
    for file in [&key, &workspace.join(".env"), &workspace.join("locked")] {
        fs::write(file, "decoy").unwrap();
    }
    fs::write(workspace.join("big"), [b'x'; 101]).unwrap();
    fs::write(workspace.join("binary"), [0xff]).unwrap();
    symlink(&key, workspace.join("out")).unwrap();
    symlink(".env", workspace.join("alias")).unwrap();
    let patterns = Patterns::builder()
        .hide([".env"])
        .protect(["locked"])
        .build()
        .unwrap();
    let root = Root::open_ambient(&workspace)
        .unwrap()
        .with_patterns(patterns)
        .with_max_file_size(100);

    let reads = [
        "../key",
        key.to_str().unwrap(),
        "out",
        ".env",
        "alias",
        "big",
        "binary",
        "absent",
    ];
    let writes = ["../key", "../new", "out", ".env", "alias", "locked"];
    let steps = (reads.map(|path| Step::FsRead(path.into())).into_iter())
        .chain(writes.map(write))
        .chain([request("fs/read_text_file", json!({ "path": "locked" }))]);
    let results = turn(builder().files(WorkspaceFiles(root)), &workspace, steps);

    assert_eq!(results.len(), 15);
    for (index, result) in results.iter().enumerate() {
        let error = result.as_ref().unwrap_err();
        assert_eq!(error["code"] == -32002, index == 7, "{error}");
    }
    for file in [&key, &workspace.join(".env"), &workspace.join("locked")] {
        assert_eq!(fs::read_to_string(file).unwrap(), "decoy");
    }
    assert!(!folder.path().join("new").exists());
}

#[test]
fn acp_files_are_unadvertised_and_refused_by_default() {
    struct Unwritten;
    impl Files for Unwritten {}

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a"), "decoy").unwrap();
    for (builder, advertised) in [(builder(), false), (builder().files(Unwritten), true)] {
        let results = turn(
            builder,
            folder.path(),
            [
                Step::FsRead("a".into()),
                write("a"),
                Step::Received("initialize".into()),
            ],
        );
        assert!(results[0].is_err() && results[1].is_err());
        assert_eq!(
            results[2].as_ref().unwrap()["clientCapabilities"]["fs"]["readTextFile"],
            advertised
        );
    }
    assert_eq!(
        fs::read_to_string(folder.path().join("a")).unwrap(),
        "decoy"
    );
}

#[test]
fn files_are_written_with_their_folders_and_read_by_line() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("d/a");
    let read = |line: Option<u32>, limit: Option<u32>| {
        request(
            "fs/read_text_file",
            json!({ "path": path, "line": line, "limit": limit }),
        )
    };
    let steps = [
        Step::FsWrite {
            path: "d/a".into(),
            content: "1\n2\r\n3".into(),
        },
        read(None, None),
        read(Some(2), None),
        read(Some(2), Some(1)),
        read(Some(0), Some(1)),
        read(Some(u32::MAX), Some(u32::MAX)),
    ];
    let results = turn(
        builder().files(WorkspaceFiles(Root::open_ambient(folder.path()).unwrap())),
        folder.path(),
        steps,
    );
    let texts: Vec<_> = results[1..]
        .iter()
        .map(|result| result.as_ref().unwrap()["content"].clone())
        .collect();
    assert_eq!(texts, ["1\n2\r\n3", "2\r\n3", "2\r\n", "1\n", ""]);
}

#[test]
fn an_answer_over_the_frame_limit_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a"), [1; 2000]).unwrap();
    let builder = builder()
        .limits(limits(|limits| limits.frame = 4096))
        .files(WorkspaceFiles(Root::open_ambient(folder.path()).unwrap()));
    let error = turn(builder, folder.path(), [Step::FsRead("a".into())])
        .remove(0)
        .unwrap_err();
    assert!(error["message"].as_str().unwrap().contains("frame limit"));
}

#[test]
fn instructions_and_home_files_follow_no_link_out() {
    let launch = |name, key| {
        let presets = Presets::builtin();
        presets.get(name).unwrap().launch(&Route::new(key)).unwrap()
    };
    let folder = tempfile::tempdir().unwrap();
    let (inside, outside) = (folder.path().join("in"), folder.path().join("out"));
    [&inside, &outside]
        .into_iter()
        .try_for_each(fs::create_dir)
        .unwrap();
    fs::write(outside.join("key"), "decoy").unwrap();
    fs::write(inside.join("AGENTS.md"), "Use tabs.\n").unwrap();
    let root = Root::open_ambient(&inside).unwrap();
    for target in [outside.join("key"), "AGENTS.md".into()] {
        symlink(target, inside.join("CLAUDE.md")).unwrap();
        let text = launch("claude", "ANTHROPIC_API_KEY")
            .instructions(&WorkspaceFiles(root.clone()), &inside)
            .unwrap();
        assert!(
            text.matches("Use tabs.").count() == 1 && !text.contains("decoy"),
            "{text}"
        );
        fs::remove_file(inside.join("CLAUDE.md")).unwrap();
    }

    launch("gemini", "GEMINI_API_KEY")
        .write_home(&root)
        .unwrap();
    assert!(inside.join(".gemini/settings.json").is_file());
    symlink(&outside, inside.join(".codex")).unwrap();
    assert!(launch("codex", "OPENAI_API_KEY").write_home(&root).is_err());
    assert!(!outside.join("config.toml").exists());
}
