//! File tools outside a sandbox keep its guards.

use stockade_harness::workspace_root;
use stockade_sandbox::{Policy, Sandbox};

use crate::backends::{MOUNTING, on};

#[test]
fn the_workspaces_root_keeps_the_policys_guards() {
    let guard = |policy: &mut Policy| {
        policy.hide.push("*.key".into());
        policy.protect.push("*.lock".into());
        policy.unprotect.push("AGENTS.md".into());
    };
    on(MOUNTING, guard, |mut policy, sandbox| {
        let root = workspace_root(&sandbox).unwrap();
        for name in ["new.key", "new.lock", ".mcp.json"] {
            assert!(root.write(name, "").unwrap_err().is_refusal(), "{name}");
        }
        root.write("AGENTS.md", "allowed").unwrap();
        let mut list = sandbox.command("sh");
        let listed = list
            .args(["-c", "ls -A && cat AGENTS.md"])
            .output()
            .unwrap();
        assert_eq!(listed.stdout, b"AGENTS.md\nallowed");

        policy.read_only = true;
        let root = workspace_root(&Sandbox::start(&policy).unwrap()).unwrap();
        assert!(root.write("plain", "").unwrap_err().is_refusal());
    });
}
