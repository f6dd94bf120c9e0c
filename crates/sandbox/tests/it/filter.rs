//! A command's output takes its filter however the command is run.

use crate::support::*;
use std::io::Read;
use stockade_sandbox::{Command, Filter, Sandbox, Stdio, Tap};

/// Holds everything back, and says how the stream ended.
#[derive(Default)]
struct Holding(Vec<u8>);

impl Filter for Holding {
    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.0.extend(bytes);
        Vec::new()
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        [b"whole ", &self.0[..]].concat()
    }

    fn finish_cut(self: Box<Self>) -> Vec<u8> {
        [b"cut ", &self.0[..]].concat()
    }
}

fn filtered(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.command("sh");
    command.args(["-c", script]).filter_output(Holding::default);
    command
}

#[test]
fn cut_then_shown_a_filter_hears_whether_its_stream_was_cut() {
    on(EVERY, |operator| {
        let unlimited = operator.start();
        let mut command = filtered(&unlimited, "printf out");
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut text = String::new();
        child
            .stdout
            .take()
            .unwrap()
            .read_to_string(&mut text)
            .unwrap();
        assert_eq!(text, "cut out");

        operator.policy.limits.output = Some(6);
        let sandbox = operator.start();
        for (script, stdout, stderr) in [
            (
                "printf out; printf err >&2; exit 1",
                "whole out",
                "whole err",
            ),
            ("printf 1234567", "cut 123456", ""),
            ("printf out; kill -KILL $$", "cut out", ""),
        ] {
            let expected = (stdout.into(), stderr.into());
            let output = filtered(&sandbox, script).output().unwrap();
            assert_eq!((output.stdout, output.stderr), expected);
            #[cfg(feature = "tokio")]
            {
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let runtime = runtime.enable_all().build().unwrap();
                let output = runtime
                    .block_on(filtered(&sandbox, script).output_async())
                    .unwrap();
                assert_eq!((output.stdout, output.stderr), expected);
            }
        }
    });
}

#[test]
fn a_callers_tap_takes_the_limit_and_the_filter() {
    on(EVERY, |operator| {
        operator.policy.limits.output = Some(6);
        let sandbox = operator.start();
        for (script, expected) in [
            ("printf out", "whole out"),
            ("printf 1234567", "cut 123456"),
        ] {
            let mut command = filtered(&sandbox, script);
            let mut child = command.stdout(Stdio::piped()).spawn_unmetered().unwrap();
            let stdout = child.stdout.take().unwrap();
            let mut sinks = [Vec::new()];
            Tap::pump(vec![child.tap(stdout, 0).unwrap()], &mut sinks).unwrap();
            let exit = child.wait().unwrap();
            child.finish_output(&exit, &mut sinks);
            assert_eq!(sinks[0], expected.as_bytes());
            // Asking again must not turn the result into that of a killed command.
            assert!(!child.next_event().unwrap());
            assert_eq!(child.wait().unwrap(), exit);
        }
        let refused = sandbox.command("true").controlling_terminal(3).status();
        assert!(refused.unwrap_err().is_refusal());
    });
}
