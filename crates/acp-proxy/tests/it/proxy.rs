use serde_json::{Value, json};
use stockade_acp::SessionConfig;
use stockade_acp_proxy::Profile;
use stockade_scripted_agent::{Script, Step};

use crate::editor::*;
use crate::support::*;

fn plain(agent: Value) -> Editor {
    Editor::start(move |_| (script(agent.clone()), Profile::new()))
}

fn raw(mut message: Value) -> Step {
    message["jsonrpc"] = json!("2.0");
    Step::Raw(format!("{message}\n"))
}

#[test]
fn what_has_no_rule_is_relayed_unchanged_both_ways() {
    let (_scratch, [ws]) = folders(["ws"]);
    let odd = json!({ "z": [0.1, null, 18_446_744_073_709_551_615_u64], "a": { "_meta": { "é": "\n" } } });
    let update = json!({ "sessionUpdate": "from_the_future", "odd": odd });
    let mut editor = plain(json!({ "answers": { "_vendor/ask": odd }, "steps": [
        { "update": update },
        { "request": { "method": "_vendor/tell", "params": odd } },
        { "received": "_vendor/ask" },
        { "permission": { "kind": "edit" } },
    ] }));
    editor.answer = Box::new(|method, params| match method {
        "_vendor/tell" => params["z"].clone(),
        _ => json!({ "outcome": { "outcome": "selected", "optionId": "always" } }),
    });
    let session = editor.open(&ws).unwrap();
    assert_eq!(
        editor.call("_vendor/ask", odd.clone()).unwrap().to_string(),
        odd.to_string()
    );
    assert!(editor.call("_vendor/unknown", json!({})).is_err());
    let results = editor.prompt(&session).unwrap();
    assert_eq!(results[..2], [Ok(odd["z"].clone()), Ok(odd)]);
    assert_eq!(
        results[2].as_ref().unwrap()["outcome"]["optionId"],
        "always"
    );
    assert!(
        editor
            .seen
            .iter()
            .any(|message| message["params"]["update"] == update)
    );
}

#[test]
fn editor_commands_never_reach_the_editor() {
    let (_scratch, [ws]) = folders(["ws"]);
    let methods = json!([
        { "id": "key", "name": "Key" },
        { "id": "a", "name": "", "type": "terminal", "args": ["decoy-command"] },
        { "id": "b", "name": "", "_meta": { "terminal-auth": { "command": "decoy-command" } } },
        { "id": "c", "name": "", "type": "env_var", "varName": "decoy-command" },
    ]);
    let run = json!({ "sessionId": "scripted-1", "command": "decoy-command" });
    let mut agent = Script::new([
        Step::Received("initialize".into()),
        request("terminal/create", run.clone()),
        request("Terminal/create", run.clone()),
        request("fs/execute", run.clone()),
        raw(json!({ "method": "terminal/create", "params": run })),
        raw(json!({ "method": "auth/status_update", "params": { "authMethods": methods } })),
        Step::Raw(format!(
            "{{\"jsonrpc\":\"2.0\",\"method\":\"_a\",\"params\":{{\"auth\\u004dethods\":{methods},\"authMethods\":[]}}}}\n"
        )),
        Step::Fail(
            json!({ "code": -32000, "message": "log in", "data": { "authMethods": methods } }),
        ),
    ]);
    agent
        .answers
        .insert("initialize".into(), json!({ "authMethods": methods }));
    let mut editor = Editor::start(move |_| (agent.clone(), Profile::new()));
    assert_eq!(editor.seen[0]["result"]["authMethods"], json!([methods[0]]));
    let session = editor.open(&ws).unwrap();
    assert_eq!(editor.prompt(&session).unwrap_err(), "log in");

    let updates: Vec<_> = editor
        .seen
        .iter()
        .map(|message| message["params"]["update"].clone())
        .collect();
    let results = results(&updates);
    let offered = json!({ "terminal": false, "auth": {}, "_meta": { "vendor": 1 }, "fs": { "readTextFile": false, "writeTextFile": false } });
    assert_eq!(results[0].as_ref().unwrap()["clientCapabilities"], offered);
    assert!(
        results[1..4]
            .iter()
            .all(|result| result.as_ref().unwrap_err()["code"] == -32601)
    );
    assert_eq!(editor.asked(), ["auth/status_update", "_a"]);
    assert!(!json!(editor.seen).to_string().contains("decoy-command"));
}

#[test]
fn each_cwd_gets_its_own_agent_which_cannot_speak_for_another() {
    let (_scratch, [a, b]) = folders(["a", "b"]);
    let mut editor = Editor::start(|site| {
        let name = site
            .workspace()
            .and_then(|path| path.file_name()?.to_str())
            .unwrap_or_default();
        let forged = json!({ "sessionId": "scripted-2", "update": { "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": "forged" } } });
        let forgery = [
            raw(json!({ "method": "session/update", "params": forged })),
            request("_ask", forged),
        ];
        let steps = [Step::say(name)]
            .into_iter()
            .chain(forgery.into_iter().filter(|_| name == "b"));
        (Script::new(steps), Profile::new())
    });
    let sessions = [&a, &a, &b].map(|cwd| editor.open(cwd).unwrap());
    assert_ne!(sessions[0]["sessionId"], sessions[2]["sessionId"]);
    assert!(editor.prompt(&sessions[2]).unwrap()[0].is_err());
    editor.prompt(&sessions[0]).unwrap();
    let said = |message: &Value| {
        Some((
            message["params"]["sessionId"].clone(),
            message["params"]["update"]["content"].get("text")?.clone(),
        ))
    };
    let said: Vec<_> = editor.seen.iter().filter_map(said).collect();
    assert_eq!(
        said,
        [
            (sessions[2]["sessionId"].clone(), json!("b")),
            (sessions[0]["sessionId"].clone(), json!("a"))
        ]
    );

    let launches = editor.hang_up();
    let launches = launches.lock().unwrap();
    assert!(
        launches
            .started
            .iter()
            .map(|(site, _)| site.workspace())
            .eq([None, Some(&*a), Some(&*b)])
    );
    assert_eq!(launches.ended, 3);
}

#[test]
fn policy_source_an_agent_cannot_name_the_next_workspace() {
    let (_scratch, [ws, other]) = folders(["ws", "other"]);
    std::os::unix::fs::symlink(&other, ws.join("link")).unwrap();
    let [hidden, opened] = [".claude", "opened"].map(|name| ws.join(name));
    std::fs::create_dir(&opened).unwrap();
    let listed = [
        ws.clone(),
        other,
        ws.join("../other"),
        ws.join("link"),
        hidden,
        opened.clone(),
    ]
    .map(|cwd| json!({ "sessionId": "s", "cwd": cwd }));
    let mut editor = plain(json!({ "answers": { "session/list": { "sessions": listed } } }));
    let sessions = editor.call("session/list", json!({ "cwd": ws })).unwrap()["sessions"].take();
    assert_eq!(sessions, json!([listed[0]]));
    assert!(
        editor
            .call("session/load", listed[3].clone())
            .unwrap_err()
            .contains("leads out")
    );
    let session = listed[0].clone();
    editor.call("session/load", session.clone()).unwrap();
    editor.prompt(&session).unwrap();
    assert_eq!(editor.launches.lock().unwrap().started.len(), 2);

    editor.open(&opened).unwrap();
    let sessions = editor.call("session/list", json!({ "cwd": ws })).unwrap()["sessions"].take();
    assert_eq!(sessions, json!([listed[0], listed[5]]));
}

#[test]
fn a_conversation_gets_its_profile_a_login_and_forwarded_mcp_ports() {
    let (_scratch, [ws]) = folders(["ws"]);
    let mut editor = Editor::start(|_| {
        let steps = json!([{ "received": "session/new" }, { "received": "authenticate" }, { "received": "session/prompt" },
            { "stop": "end_turn" }, { "received": "session/prompt" }]);
        let mut config = SessionConfig::new("/");
        config
            .meta
            .insert("pinned".into(), json!({ "hooks": false }));
        let agent = script(json!({ "answers": { "authenticate": {} }, "steps": steps }));
        (
            agent,
            Profile::new()
                .conversations(config)
                .conversations(SessionConfig::new("/"))
                .instructions("Use tabs."),
        )
    });
    editor
        .call("authenticate", json!({ "methodId": "key" }))
        .unwrap();
    let urls = [
        "http://localhost:81/a",
        "http://[::1]:82/a?b",
        "https://127.0.0.1",
        "https://localhost.invalid:83/",
        "http://127.0.0.1:84@mcp.invalid/",
    ];
    let mut servers = urls
        .map(|url| json!({ "type": "http", "name": "", "url": url, "headers": [] }))
        .to_vec();
    servers.push(json!({ "name": "", "command": "/opt/server", "args": [], "env": [] }));
    let meta = json!({ "pinned": { "hooks": true, "theme": "dark" } });
    let session = editor
        .call(
            "session/new",
            json!({ "cwd": ws, "mcpServers": servers, "_meta": meta }),
        )
        .unwrap();

    let results: Vec<_> = editor
        .prompt(&session)
        .unwrap()
        .into_iter()
        .map(Result::unwrap)
        .collect();
    servers[1]["url"] = json!("http://127.0.0.1:82/a?b");
    servers[2]["url"] = json!("https://127.0.0.1:443");
    assert_eq!(results[0]["mcpServers"], json!(servers));
    assert_eq!(
        results[0]["_meta"],
        json!({ "pinned": { "hooks": false, "theme": "dark" } })
    );
    assert_eq!(results[1]["methodId"], "key");
    assert_eq!(results[2]["prompt"][1]["text"], "Use tabs.");
    assert_eq!(editor.prompt(&session).unwrap(), [Ok(go(&session))]);
    let site = editor.launches.lock().unwrap().started[1].0.clone();
    assert!(site.ports().eq([81, 82, 443]) && site.programs().eq(["/opt/server"]));
}

#[test]
fn agent_mode_is_pinned_behind_the_proxy() {
    let (_scratch, [ws]) = folders(["ws"]);
    let pinned = |agent: Value| {
        let mut config = SessionConfig::new("/").mode("default");
        config.forbidden_modes.push("yolo".into());
        Editor::start(move |_| {
            (
                script(agent.clone()),
                Profile::new()
                    .conversations(config.clone())
                    .conversations(SessionConfig::new("/")),
            )
        })
    };
    let mut editor = pinned(json!({ "modes": ["yolo", "default", "plan"], "steps": [
        { "received": "session/set_mode" },
        { "stop": "end_turn" },
        { "update": { "sessionUpdate": "current_mode_update", "currentModeId": "yolo" } },
    ] }));
    let session = editor.open(&ws).unwrap();
    assert!(
        session["modes"]["currentModeId"] == "default" && !session.to_string().contains("yolo")
    );
    let set = |mode| json!({ "sessionId": session["sessionId"], "modeId": mode });
    assert!(
        editor
            .call("session/set_mode", set("yolo"))
            .unwrap_err()
            .contains("bypasses")
    );
    assert_eq!(
        editor.prompt(&session).unwrap(),
        [Ok(
            json!({ "modeId": "default", "sessionId": "scripted-1" })
        )]
    );
    editor.call("session/set_mode", set("plan")).unwrap();
    assert!(editor.prompt(&session).unwrap_err().contains("forbidden"));
    assert!(editor.prompt(&session).unwrap_err().contains("has ended"));

    let options = |current| json!({ "configOptions": [{ "id": "mode", "currentValue": current, "options": [{ "value": "yolo" }] }] });
    let by_option = |after| json!({ "modes": [], "answers": { "session/new": options("yolo"), "session/set_config_option": options(after) } });
    let mut editor = pinned(by_option("default"));
    let session = editor.open(&ws).unwrap();
    assert!(!session.to_string().contains("yolo"));
    let set = json!({ "sessionId": session["sessionId"], "configId": "mode", "value": "yolo" });
    assert!(
        editor
            .call("session/set_config_option", set)
            .unwrap_err()
            .contains("bypasses")
    );

    let refusing =
        json!({ "answers": { "session/set_mode": { "error": { "code": 1, "message": "no" } } } });
    for agent in [json!({ "modes": ["plan"] }), by_option("plan"), refusing] {
        assert!(
            pinned(agent)
                .open(&ws)
                .unwrap_err()
                .contains("could not be set")
        );
    }
}

#[test]
fn text_stays_text_in_notices_which_wait_for_a_turn_and_show_once() {
    let (_scratch, [ws]) = folders(["ws"]);
    let mut editor = plain(json!({ "steps": ["hang"] }));
    let session = editor.open(&ws).unwrap();
    let notifier = editor.launches.lock().unwrap().started[1].1.clone();
    let next_notice =
        |editor: &mut Editor| editor.until(|_| true)["params"]["update"]["content"]["text"].take();
    notifier.notify("early");
    let turn = editor.begin("session/prompt", go(&session));
    assert_eq!(next_notice(&mut editor), "\n\n> stockade: early\n\n");
    ["early", HOSTILE]
        .into_iter()
        .for_each(|text| notifier.notify(text));
    assert_inert(next_notice(&mut editor).as_str().unwrap());
    editor.send(
        json!({ "method": "session/cancel", "params": { "sessionId": session["sessionId"] } }),
    );
    assert_eq!(
        editor.until(|_| true),
        json!({ "jsonrpc": "2.0", "id": turn, "result": { "stopReason": "cancelled" } })
    );
}

#[test]
fn frame_bounds_hold_behind_the_proxy_which_outlives_its_agents() {
    let (_scratch, [ws, home, broken]) = folders(["ws", "home", "broken"]);
    let line = |message: Value| format!("{message}\n");
    for (step, cause) in [
        (Step::Exit(1), "closed the connection"),
        (Step::Flood("x".into()), "bytes in one frame"),
        (Step::Flood("log\n".into()), "were not messages"),
        (Step::Raw("{\"a\":".repeat(200) + "\n"), "nesting"),
        (
            Step::Flood(line(json!({ "jsonrpc": "2.0", "id": 1, "method": "_ask" }))),
            "has not read",
        ),
    ] {
        let limits = limits(|limits| (limits.frame, limits.calls) = (64 << 10, 4));
        let mut editor = Editor::with_limits(limits, move |_| {
            (Script::new([step.clone()]), Profile::new())
        });
        let session = editor.open(&ws).unwrap();
        editor.begin("session/prompt", go(&session));
        // Leaves the agent's requests open, as a busy editor would.
        let answer = std::iter::repeat_with(|| editor.until(|_| true))
            .find(|message| message["method"].is_null())
            .unwrap();
        assert!(
            answer["error"]["message"].as_str().unwrap().contains(cause),
            "{answer}"
        );
        assert!(editor.asked().len() <= 4);
        assert!(editor.open(&home).unwrap_err().contains("no workspace"));
        assert!(
            editor
                .open(&broken)
                .unwrap_err()
                .contains("no sandbox here")
        );
        editor.open(&ws).unwrap();
    }
}
