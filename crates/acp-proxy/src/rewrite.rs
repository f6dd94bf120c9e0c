//! Edits to messages on their way through.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Profile, Site};

/// Puts `over` into `base`, member by member. Unlike indexing, it does not panic where `base` is no object.
pub(crate) fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter()
                .for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

pub(crate) fn remove(value: &mut Value, parent: &str, key: &str) {
    if let Some(parent) = value.pointer_mut(parent).and_then(Value::as_object_mut) {
        parent.shift_remove(key);
    }
}

/// The items of a list. Anything else has none.
pub(crate) fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// The items of the list at a JSON pointer.
pub(crate) fn items_mut<'a>(holder: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    let list = holder.pointer_mut(pointer).and_then(Value::as_array_mut);
    list.map(Vec::as_mut_slice).unwrap_or_default()
}

fn retain(list: Option<&mut Value>, keep: impl FnMut(&Value) -> bool) {
    if let Some(Value::Array(list)) = list {
        list.retain(keep);
    }
}

/// The editor's `initialize`, as an agent gets it.
pub(crate) fn greeting(mut params: Value, profile: &Profile) -> Value {
    let files = profile.services.files.is_some();
    let terminal = profile.services.terminals.is_some();
    remove(&mut params, "/clientCapabilities", "fs");
    remove(&mut params, "/clientCapabilities/auth", "terminal");
    remove(&mut params, "/clientCapabilities/_meta", "terminal-auth");
    let capabilities =
        json!({ "fs": { "readTextFile": files, "writeTextFile": files }, "terminal": terminal });
    merge(
        &mut params,
        json!({ "protocolVersion": 1, "clientCapabilities": capabilities }),
    );
    params
}

/// Removes every login method but those that the agent carries out itself, wherever it stands. The others have the
/// editor start a program on the host, with a command, arguments or variables that the agent chose.
pub(crate) fn remove_editor_commands(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.shift_remove("terminal-auth");
            match members.get_mut("authMethods") {
                Some(Value::Array(methods)) => methods.retain(|method| {
                    let by_agent = method.is_object()
                        && (method["type"].is_null() || method["type"] == "agent");
                    by_agent && method["_meta"].get("terminal-auth").is_none()
                }),
                Some(other) => *other = json!([]),
                None => {}
            }
            members.values_mut().for_each(remove_editor_commands);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_editor_commands),
        _ => {}
    }
}

/// The first config option of `holder` that is in `category`, or has that as its id.
pub(crate) fn selector<'a>(holder: &'a Value, category: &str) -> Option<&'a Value> {
    items(&holder["configOptions"]).find(|option| is_selector(option, category))
}

fn is_selector(option: &Value, category: &str) -> bool {
    option["category"] == category || option["id"] == category
}

/// The forbidden mode that a result or an update says the agent is in.
pub(crate) fn forbidden_mode(holder: &Value, profile: &Profile) -> Option<String> {
    let selected = items(&holder["configOptions"])
        .filter(|option| is_selector(option, "mode"))
        .map(|option| &option["currentValue"]);
    let current = selected.chain([&holder["modes"]["currentModeId"], &holder["currentModeId"]]);
    current
        .filter_map(Value::as_str)
        .find(|mode| profile.forbids(mode))
        .map(str::to_owned)
}

/// Keeps forbidden modes out of the editor's menus.
pub(crate) fn hide_forbidden_modes(holder: &mut Value, profile: &Profile) {
    let allowed = |id: &Value| !id.as_str().is_some_and(|id| profile.forbids(id));
    retain(holder.pointer_mut("/modes/availableModes"), |mode| {
        allowed(&mode["id"])
    });
    let options = items_mut(holder, "/configOptions").iter_mut();
    for option in options.filter(|option| is_selector(option, "mode")) {
        retain(option.get_mut("options"), |choice| {
            allowed(&choice["value"])
        });
        for group in items_mut(option, "/options") {
            retain(group.get_mut("options"), |choice| allowed(&choice["value"]));
        }
    }
}

/// An editor opens a listed conversation with the listed `cwd`, which would pick the next workspace. Even a folder
/// inside this one is too much: as a workspace of its own, a hidden or protected folder would be neither.
pub(crate) fn keep_listed_inside(
    result: &mut Value,
    workspace: Option<&Path>,
    named_by_editor: &HashSet<PathBuf>,
) {
    retain(result.get_mut("sessions"), |session| {
        let cwd = Path::new(session["cwd"].as_str().unwrap_or_default());
        workspace.is_some_and(|workspace| {
            cwd == workspace || cwd.starts_with(workspace) && named_by_editor.contains(cwd)
        })
    });
}

/// Notes what the editor's MCP servers need, and points those on loopback at the address that is forwarded.
pub(crate) fn mcp_servers(params: &mut Value, site: &mut Site) {
    for server in items_mut(params, "/mcpServers") {
        site.programs
            .extend(server["command"].as_str().map(Into::into));
        if let Some((url, port)) = server["url"].as_str().and_then(on_loopback) {
            site.ports.insert(port);
            merge(server, json!({ "url": url }));
        }
    }
}

/// Removes the MCP servers on loopback ports that the agent cannot reach.
pub(crate) fn remove_closed_servers(params: &mut Value, profile: &Profile) {
    retain(params.get_mut("mcpServers"), |server| {
        let address = server["url"].as_str().and_then(on_loopback);
        address.is_none_or(|(_, port)| !profile.closed_ports.contains(&port))
    });
}

fn on_loopback(url: &str) -> Option<(String, u16)> {
    let (scheme, rest) = url.split_once("://")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (user, address) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let (host, port) = match address
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
    {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port != 0)?),
        None if scheme.eq_ignore_ascii_case("https") => (address, 443),
        None => (address, 80),
    };
    if host.eq_ignore_ascii_case("localhost") {
        return Some((url.to_owned(), port));
    }
    let ip: IpAddr = host.trim_matches(['[', ']']).parse().ok()?;
    (ip.is_loopback() || ip.is_unspecified())
        .then(|| (format!("{scheme}://{user}127.0.0.1:{port}{path}"), port))
}
