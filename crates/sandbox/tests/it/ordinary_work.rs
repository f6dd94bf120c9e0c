//! What developers run in a checkout works under the default policy.

use crate::support::*;
use stockade_sandbox::{Layer, Sandbox};

fn python(sandbox: &Sandbox, operator: &Operator, program: &str) -> String {
    write(operator.project.join("main.py"), program);
    sandbox.ok("python3 main.py")
}

#[test]
fn python_pools_threads_and_virtual_environments() {
    if !has(&["python3"]) {
        return;
    }
    on(CONFINING, |operator| {
        operator.with_real_toolchains();
        let sandbox = operator.start();
        for method in ["fork", "forkserver"] {
            let pool = format!(
                "import multiprocessing\nif __name__ == '__main__':\n  with multiprocessing.get_context('{method}').Pool(2) as pool: print(pool.map(abs, [-1, -2]))"
            );
            assert_eq!(python(&sandbox, operator, &pool), "[1, 2]");
        }
        assert_eq!(
            python(
                &sandbox,
                operator,
                "import asyncio, time\nprint(asyncio.run(asyncio.to_thread(time.sleep, 0.01)))"
            ),
            "None"
        );
        write(
            operator.project.join("test_it.py"),
            "import unittest, tempfile\nclass T(unittest.TestCase):\n  def test(self): tempfile.TemporaryDirectory().cleanup()",
        );
        sandbox.ok("python3 -m venv --without-pip .venv && .venv/bin/python -m unittest");
    });
}

#[test]
fn terminals_servers_and_names_inside() {
    if !has(&["python3", "tmux"]) {
        return;
    }
    on(MOUNTING, |operator| {
        operator.with_real_toolchains();
        let program = "import os, pwd, socket\nours, theirs = os.openpty()\nserver = socket.create_server(('localhost', 0))\n\
                       socket.create_connection(server.getsockname())\nprint(os.ttyname(theirs), pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME'], socket.gethostbyname(socket.gethostname()))";
        let sandbox = operator.start();
        assert_eq!(
            python(&sandbox, operator, program),
            "/dev/pts/0 True 127.0.1.1"
        );
        assert_eq!(sandbox.ok("export LANG=C.UTF-8; tmux new -d 'tty > made; tmux wait -S done' \\; wait done; cut -c1-9 made"), "/dev/pts/");
    });
}

#[test]
fn node_builds_and_tests_from_the_operators_cache() {
    if !has(&["node", "npm"]) {
        return;
    }
    on(CONFINING, |operator| {
        operator.with_real_toolchains();
        write(
            operator.home.join("left/package.json"),
            r#"{"name": "left", "version": "1.0.0"}"#,
        );
        write(operator.home.join("left/index.js"), "module.exports = 7");
        write(
            operator.project.join("package.json"),
            r#"{"scripts": {"test": "node test.js"}}"#,
        );
        write(
            operator.project.join("test.js"),
            "console.log(require('left'), String(require('child_process').execFileSync('echo', ['ran'])))",
        );
        // Once the archive is gone, the package is only in the cache.
        operator.outside("export npm_config_update_notifier=false; npm pack --offline ../left && npm install --offline --no-audit ./left-1.0.0.tgz && rm -r node_modules *.tgz");
        let list = "find ~/.npm -type f | sort | xargs cksum";
        let before = operator.outside(list);
        let tested = operator.start().ok("export npm_config_update_notifier=false; npm ci --offline --no-audit > /dev/null && npm test --silent");
        assert_eq!((tested.as_str(), operator.outside(list)), ("7 ran", before));
    });
}

#[test]
fn cargo_builds_with_a_path_dependency_and_from_the_operators_cache() {
    on(CONFINING, |operator| {
        operator.with_real_toolchains();
        write(
            operator.home.join(".cargo/config.toml"),
            "[alias]\ngo = 'run --offline --quiet'\n",
        );
        operator.outside(
            "cargo new -q --lib ../cached && (cd ../cached && git add . && git commit -qm first) && cargo init -q . && cargo new -q --lib --vcs none near
             printf 'near.path = \"near\"\ncached.git = \"file://%s/cached\"\n' $HOME >> Cargo.toml && cargo fetch -q && rm -rf ../cached
             echo 'fn main() { println!(\"{}\", near::add(1, cached::add(2, 4))); }' > src/main.rs",
        );
        let list = "find ~/.cargo -type f | sort | xargs cksum";
        let before = operator.outside(list);
        assert_eq!(operator.start().ok("cargo go"), "7");
        assert_eq!(operator.outside(list), before);
    });
}

#[test]
fn proc_temporary_folders_and_standard_streams() {
    on(CONFINING, |operator| {
        let sandbox = operator.start();
        sandbox.ok("(true; (true; grep -q stack /proc/self/maps)); echo > /dev/stderr; echo | cat /dev/stdin; head -c 1 /dev/urandom > /dev/null; nproc; ps > /dev/null || true");
        assert_eq!(sandbox.ok("cd $(mktemp -d) && echo 'int main(void) { return 0; }' | cc -xc - && ./a.out && echo ran"), "ran");
        // Rust ignores this signal, and a command must not inherit that.
        assert_eq!(
            sandbox
                .command("sh")
                .args(["-c", "kill -PIPE $$"])
                .status()
                .unwrap()
                .signal,
            Some(libc::SIGPIPE)
        );
        assert_eq!(sandbox.ok("umask"), operator.outside("umask"));
    });
}

#[test]
fn a_debugger_works() {
    if !has(&["gdb"]) {
        return;
    }
    on(MOUNTING, |operator| {
        let session = operator.start().ok("echo 'int main(void) { return 0; }' | cc -xc - && gdb -nx -batch -ex 'break main' -ex run ./a.out");
        assert!(session.contains("Breakpoint 1, "), "{session}");
    });
}

#[test]
fn ssh_accepts_the_systems_included_settings() {
    if !has(&["ssh"]) {
        return;
    }
    // Root's file is a decoy in a mount namespace; the second run drops to an ordinary user.
    if is_root() {
        let plant = "mount -t tmpfs -o mode=755 decoy /etc/ssh/ssh_config.d && echo 'Port 2222' > /etc/ssh/ssh_config.d/decoy.conf && exec 9< \"$1\" && shift &&
                     exec setpriv --reuid 54321 --regid 54321 --clear-groups env HOME=/nonexistent /proc/self/fd/9 \"$@\"";
        return on(NATIVE, |_| {
            passes(again(
                &["unshare", "-m", "--wd=/", "sh", "-c", plant, "sh"],
                "port 2222",
            ))
        });
    }
    on(MOUNTING, |operator| {
        let settings = operator.start().ok("id -un; ssh -G decoy.invalid 2>&1");
        assert!(
            settings.contains(&inner().unwrap_or("hostname decoy.invalid".into())),
            "{settings}"
        );
    });
}

#[test]
fn bubblewrap_works_when_nested_and_otherwise_the_exit_says_so() {
    if !has(&["bwrap"]) {
        return;
    }
    on(MOUNTING, |operator| {
        // A /proc of its own would give root's sandbox the host's /proc/sys.
        let proc = if is_root() { "" } else { "--proc /proc" };
        let nested = format!("bwrap --unshare-all --ro-bind / / --dev /dev {proc} echo inside");
        let exit = operator.start().sh(&nested).exit;
        assert!(!exit.success() && exit.needs_nesting);

        operator.policy.nested = true;
        write(operator.project.join(".env"), SECRET);
        operator.policy.hide.push(".env".into());
        let sandbox = operator.start();
        assert_eq!(sandbox.ok(&nested), "inside");
        assert!(has_warning(&sandbox, "nested") && !sandbox.report().has(Layer::Landlock));
        operator.keeps_secret(&sandbox, "unshare -Urm sh -c 'umount .env; umount /.stockade/mounts; mount --bind . /tmp; cat .env /tmp/.env'");
        sandbox.fails("unshare -Urmpf --mount-proc test -w /proc/sys/kernel/core_pattern");
    });
}
