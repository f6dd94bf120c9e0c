use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use stockade_acp::ClientBuilder;
use stockade_agents::Provider;
use stockade_envguard::{EnvPolicy, ParentEnv};
use stockade_harness::SandboxTerminals;
use stockade_sandbox::{Backend, ErrorKind, Host, Policy, Sandbox};
use stockade_scripted_agent::Step;

use super::support::*;

/// A sandbox on `workspace`, and a client whose terminals run there for an agent that holds a decoy key.
fn sandboxed(workspace: &Path) -> Option<(Arc<Sandbox>, ClientBuilder)> {
    let mut policy = Policy::new(workspace);
    policy.backend = Backend::Native;
    let sandbox =
        match Sandbox::start_on(&policy, &Host::new(workspace, [("PATH", "/usr/bin:/bin")])) {
            Err(error) if error.kind() == ErrorKind::Unenforceable => {
                crate::skip::skip(error);
                return None;
            }
            sandbox => Arc::new(sandbox.unwrap()),
        };
    let parent = ParentEnv::from_iter([("ANTHROPIC_API_KEY", "decoy-key"), ("TZ", "UTC")]);
    let environment = EnvPolicy::new()
        .provider(Provider::Claude)
        .build(&parent)
        .unwrap();
    assert!(environment.get("ANTHROPIC_API_KEY").is_some());
    let terminals = SandboxTerminals::new(&sandbox, &environment)
        .unwrap()
        .max_output(4096);
    Some((sandbox, builder().terminals(terminals)))
}

fn shell(script: &str) -> Step {
    Step::Terminal(vec!["sh".into(), "-c".into(), script.into()])
}

fn output(result: &Result<Value, Value>) -> &str {
    result.as_ref().unwrap()["output"].as_str().unwrap()
}

#[test]
fn terminal_off_when_enabled_runs_in_the_agents_sandbox_without_credentials() {
    let (_scratch, [ws, out]) = folders(["ws", "out"]);
    fs::write(out.join("key"), "decoy-file").unwrap();
    std::os::unix::fs::symlink("/usr", ws.join("link")).unwrap();
    let Some((sandbox, builder)) = sandboxed(&ws) else {
        return;
    };
    assert!(
        sandbox
            .command("sh")
            .args(["-c", "echo shared > /tmp/mark"])
            .status()
            .unwrap()
            .success()
    );
    let in_folder =
        |cwd: &Path| request("terminal/create", json!({ "command": "true", "cwd": cwd }));
    let steps = [
        shell("cat /tmp/mark; touch made; env"),
        shell(&format!("cat {0}/key; touch {0}/planted", out.display())),
        in_folder("/usr".as_ref()),
        in_folder(&ws.join("link")),
        in_folder(&ws.join("..")),
        in_folder("relative".as_ref()),
    ];
    let results = turn(builder, &ws, steps);
    assert!(output(&results[0]).starts_with("shared\n") && output(&results[0]).contains("TZ=UTC"));
    assert!(
        !json!(results).to_string().contains("decoy-"),
        "{results:?}"
    );
    assert!(ws.join("made").exists() && !out.join("planted").exists());
    assert!(
        results[2..]
            .iter()
            .all(|result| result.as_ref().unwrap_err()["code"] == -32602),
        "{results:?}"
    );
}

#[test]
fn a_terminal_has_its_folder_variables_status_and_the_tail_of_its_output() {
    let (_scratch, [ws, sub]) = folders(["ws", "ws/sub"]);
    let Some((_sandbox, builder)) = sandboxed(&ws) else {
        return;
    };
    let script = r#"sh -c 'printf "lost é%s%s" "${PWD##*/}" "$A" >&2; exit 3'"#;
    let env = json!([{ "name": "A", "value": "é" }]);
    let steps = [
        request(
            "terminal/create",
            json!({ "command": script, "cwd": sub, "env": env, "outputByteLimit": 6 }),
        ),
        on_first("terminal/wait_for_exit"),
        on_first("terminal/output"),
        shell("yes | head -c 1000000; printf '\\377end'"),
        request("terminal/create", json!({ "command": "true; touch made" })),
        Step::Terminal(vec!["no-such-program".into()]),
    ];
    let results = turn(builder, &ws, steps);
    assert_eq!(
        results[2],
        Ok(json!({ "output": "subé", "truncated": true, "exitStatus": { "exitCode": 3 } }))
    );
    assert!(output(&results[3]).len() == 4096 && output(&results[3]).ends_with("y\n\u{fffd}end"));
    assert!(results[4].is_err() && results[5].is_err() && !ws.join("made").exists());
}

#[test]
fn a_terminal_is_killed_while_the_agent_waits_for_it() {
    let (_scratch, [ws]) = folders(["ws"]);
    let Some((_sandbox, builder)) = sandboxed(&ws) else {
        return;
    };
    let params = json!({ "sessionId": "scripted-1", "terminalId": "stockade-terminal-1" });
    let waiting = json!({ "jsonrpc": "2.0", "id": "meanwhile", "method": "terminal/wait_for_exit", "params": params });
    let steps = [
        request(
            "terminal/create",
            json!({ "command": "sleep", "args": ["600"] }),
        ),
        Step::Raw(format!("{waiting}\n")),
        on_first("terminal/output"),
        on_first("terminal/kill"),
        on_first("terminal/wait_for_exit"),
    ];
    let results = turn(builder, &ws, steps);
    assert_eq!(results[1], Ok(json!({ "output": "", "truncated": false })));
    assert_eq!(results[3], Ok(json!({ "signal": "SIGKILL" })));
}
