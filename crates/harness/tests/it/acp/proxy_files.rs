use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};
use stockade_acp::Files;
use stockade_acp_proxy::Profile;
use stockade_confine::{Patterns, Root};
use stockade_harness::WorkspaceFiles;
use stockade_scripted_agent::{Script, Step};

use super::editor::*;
use super::support::*;

fn root(workspace: &Path) -> Root {
    let patterns = Patterns::builder()
        .hide([".env"])
        .protect(["locked"])
        .build()
        .unwrap();
    Root::open_ambient(workspace)
        .unwrap()
        .with_patterns(patterns)
}

fn editor(root: Root, steps: Vec<Step>, change: fn(Profile) -> Profile) -> Editor {
    Editor::start(move |_| {
        (
            Script::new(steps.clone()),
            change(Profile::new().files(WorkspaceFiles(root.clone()))),
        )
    })
}

fn read(path: &str) -> Step {
    Step::FsRead(path.into())
}

fn write(path: &str, content: &str) -> Step {
    Step::FsWrite {
        path: path.into(),
        content: content.into(),
    }
}

fn texts(results: &[Result<Value, Value>]) -> Vec<&str> {
    results
        .iter()
        .filter_map(|result| result.as_ref().unwrap()["content"].as_str())
        .collect()
}

#[test]
fn unsaved_buffers_are_read_until_the_agent_writes_over_them() {
    let (_scratch, [ws]) = folders(["ws"]);
    fs::write(ws.join("a"), "saved").unwrap();
    let second_line = request(
        "fs/read_text_file",
        json!({ "path": ws.join("a"), "line": 2 }),
    );
    let steps = vec![
        read("a"),
        second_line,
        write("a", "agent's"),
        read("a"),
        read("a"),
    ];
    let mut editor = editor(root(&ws), steps, |profile| profile);
    let mut buffer = ["un\nsaved", "un\nsaved", "un\nsaved", "typed since"].into_iter();
    editor.answer = Box::new(move |_, _| json!({ "content": buffer.next() }));
    assert_eq!(
        texts(&editor.turn(&ws)),
        ["un\nsaved", "saved", "agent's", "typed since"]
    );
    assert_eq!(editor.asked(), ["fs/read_text_file"; 4]);
    assert_eq!(fs::read_to_string(ws.join("a")).unwrap(), "agent's");
}

#[test]
fn acp_files_are_checked_before_the_editor_hears_of_them() {
    let (_scratch, [ws, out]) = folders(["ws", "out"]);
    [out.join("key"), ws.join(".env"), ws.join("locked")]
        .iter()
        .try_for_each(|file| fs::write(file, "decoy"))
        .unwrap();
    symlink(&out, ws.join("link")).unwrap();
    assert_eq!(WorkspaceFiles(root(&ws)).on_host(&ws.join(".env")), None);
    let paths = ["../out/key", "link/key", ".env"];
    let steps = [paths.map(read), paths.map(|path| write(path, ""))].concat();
    let steps = [steps, vec![write("locked", ""), write("new", "text")]].concat();

    let mut editor = editor(root(&ws), steps, |profile| profile);
    let results = editor.turn(&ws);
    assert!(results[..7].iter().all(Result::is_err) && results[7].is_ok());
    assert!(editor.asked().is_empty());
    assert_eq!(fs::read_to_string(ws.join("new")).unwrap(), "text");
}

#[test]
fn path_race_a_link_swapped_in_while_the_editor_reads_leaks_nothing() {
    for (swapped, target) in [("d/a", "a"), ("d", "")] {
        let (_scratch, [ws, _, out]) = folders(["ws", "ws/d", "out"]);
        fs::write(ws.join("d/a"), "inside").unwrap();
        fs::write(out.join("a"), "decoy").unwrap();
        let mut editor = editor(root(&ws), vec![read("d/a"), read("d/a")], |profile| profile);
        let (swapped, aside, mut cached) = (ws.join(swapped), ws.join("aside"), None);
        editor.answer = Box::new(move |_, params| {
            let text = cached.get_or_insert_with(|| {
                fs::rename(&swapped, &aside).unwrap();
                symlink(out.join(target), &swapped).unwrap();
                let text = fs::read_to_string(params["path"].as_str().unwrap()).unwrap();
                fs::remove_file(&swapped).unwrap();
                fs::rename(&aside, &swapped).unwrap();
                text
            });
            assert_eq!(text, "decoy");
            json!({ "content": text })
        });
        assert_eq!(texts(&editor.turn(&ws)), ["inside"; 2]);
        assert_eq!(editor.asked().len(), 2);
    }
}

#[test]
fn the_editor_is_left_out_when_the_agent_works_on_a_copy() {
    let (_scratch, [ws, stage]) = folders(["ws", "stage"]);
    fs::write(ws.join("a"), "checkout").unwrap();
    fs::write(stage.join("a"), "staged").unwrap();
    let staged = Root::from_fd(fs::File::open(&stage).unwrap(), &ws).unwrap();
    let mut editor = editor(staged, vec![read("a"), write("a", "new")], |profile| {
        profile
    });
    assert_eq!(texts(&editor.turn(&ws)), ["staged"]);
    assert!(editor.asked().is_empty());
    assert_eq!(
        [&ws, &stage].map(|tree| fs::read_to_string(tree.join("a")).unwrap()),
        ["checkout", "new"]
    );
}

#[test]
fn a_file_keeps_its_line_endings_and_its_mark_when_the_editors_buffer_has_neither() {
    for (saved, buffer, served, written) in [
        ("a\r\nb\r\n", "a\nb\n", "a\r\nb\r\n", "a\r\nB\r\n"),
        ("a\r\nb\r\n", "a\nnew\nb", "a\r\nnew\r\nb", "a\r\nB\r\n"),
        (
            "\u{feff}a\r\nb\r\n",
            "a\nb\n",
            "\u{feff}a\r\nb\r\n",
            "\u{feff}a\r\nB\r\n",
        ),
        ("a\nb\r\nc\r\n", "a\nb\nc\n", "a\nb\r\nc\r\n", "a\nB\r\n"),
        ("a\r\nb\r\n", "a\r\nb\r\n", "a\r\nb\r\n", "a\r\nB\r\n"),
    ] {
        let (_scratch, [ws]) = folders(["ws"]);
        fs::write(ws.join("a"), saved).unwrap();
        let steps = vec![read("a"), write("a", "a\nB\n"), read("a")];
        let mut editor = editor(root(&ws), steps, |profile| profile);
        editor.answer = Box::new(move |_, _| json!({ "content": buffer }));
        assert_eq!(texts(&editor.turn(&ws)), [served, written]);
        assert_eq!(fs::read_to_string(ws.join("a")).unwrap(), written);
    }
}

#[test]
fn a_crlf_file_stays_so_whatever_endings_are_written_and_without_a_read() {
    for text in ["one\r\nnew\ntwo\r\n", "one\nnew\ntwo\n"] {
        let (_scratch, [ws]) = folders(["ws"]);
        fs::write(ws.join("a"), "one\r\ntwo\r\n").unwrap();
        editor(root(&ws), vec![write("a", text)], |profile| profile).turn(&ws);
        let written = fs::read_to_string(ws.join("a")).unwrap();
        assert_eq!(written, "one\r\nnew\r\ntwo\r\n");
    }
}
