//! The soak, and the comparisons that need no other build, at a small size. Nothing here judges a time.

#[path = "../../../tests/support/skip.rs"]
mod skip;

use std::process::{Command, Output};

fn compare(arguments: &str) -> (Option<i32>, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = Command::new(env!("CARGO_BIN_EXE_compare"))
        .args(arguments.split(' '))
        .output()
        .unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    (status.code(), text)
}

#[test]
fn sandboxes_leave_no_descriptor_mount_process_or_cgroup() {
    let (code, text) = compare("--soak --size 0.006");
    if code == Some(3) {
        return skip::skip(text);
    }
    assert_eq!(code, Some(0), "{text}");
    assert_eq!(text.matches("Nothing left").count(), 2, "{text}");
}

#[test]
fn both_sides_of_a_comparison_do_the_same_work() {
    let (code, text) =
        compare("--size 0.001 --json confine redact-keys redact-short snapshot stage");
    // An unoptimised build may miss a target, which is 1.
    assert!(matches!(code, Some(0 | 1)), "{text}");
    assert_eq!(text.matches("{\"row\":").count(), 10, "{text}");
}

#[test]
fn an_unknown_row_is_refused_with_the_list_of_rows() {
    let (code, text) = compare("stag tunel");
    assert_eq!(code, Some(2));
    assert!(
        text.contains("\"tunel\"") && text.contains(" tunnel,"),
        "{text}"
    );
}
