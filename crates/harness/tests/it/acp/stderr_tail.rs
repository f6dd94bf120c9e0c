use std::io::Write;

use stockade_harness::StderrTail;

use super::support::*;

#[test]
fn stderr_is_drained_and_only_its_tail_is_kept() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let secrets = stockade_envguard::Redactor::new([]).unwrap();
    let tail = StderrTail::default().drain(reader, &secrets).unwrap();
    writer.write_all(&vec![b'x'; 4 << 20]).unwrap();
    writer.write_all(b"last words").unwrap();
    drop(writer);
    let text = tail.finish(PATIENCE);
    assert_eq!(text.len(), 64 << 10);
    assert!(text.ends_with("xlast words"));
}

#[test]
fn text_stays_text_in_stderr() {
    let mut tail = StderrTail::default();
    tail.write_all(HOSTILE.as_bytes()).unwrap();
    assert_inert(&tail.text());
}
