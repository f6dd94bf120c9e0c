//! Keeps secrets out of what a sandboxed command writes.

use std::io::Write;

use stockade_envguard::{RedactingWriter, Redactor};
use stockade_sandbox::{Command, Filter};

/// Redacts each output stream of `command`, so that no limit, timeout or signal leaves part of a secret in it.
pub(crate) fn output(command: &mut Command, secrets: &Redactor) {
    let secrets = secrets.clone();
    command.filter_output(move || Redacting(secrets.writer(Vec::new())));
}

struct Redacting(RedactingWriter<Vec<u8>>);

// A `Vec` takes every write.
impl Filter for Redacting {
    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let _ = self.0.write_all(bytes);
        std::mem::take(self.0.get_mut())
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        self.0.finish().unwrap_or_default()
    }

    fn finish_cut(self: Box<Self>) -> Vec<u8> {
        self.0.finish_cut().unwrap_or_default()
    }
}
