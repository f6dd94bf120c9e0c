//! Toolchains and caches in the home folder are there, and their credentials are not.

use crate::support::*;
use stockade_sandbox::Backend;

#[test]
fn tools_run_through_links_shims_and_prefixes() {
    on(CONFINING, |operator| {
        let home = operator.home.clone();
        let tools = [
            (
                ".local/lib/one/cli",
                "cat $(dirname $(readlink -f $0))/data",
                ".local/lib/one/data",
            ),
            (
                ".local/share/pipx/venvs/two/bin/two",
                "cat $(dirname $(readlink -f $0))/../lib/data",
                ".local/share/pipx/venvs/two/lib/data",
            ),
            (
                ".pyenv/shims/three",
                "cat $PYENV_ROOT/versions/3/data",
                ".pyenv/versions/3/data",
            ),
            (
                ".nvm/versions/node/v22/bin/four",
                "cat $(dirname $0)/../lib/data",
                ".nvm/versions/node/v22/lib/data",
            ),
            (
                "prefix/lib/node_modules/five/bin/cli.js",
                "cat $(dirname $(readlink -f $0))/../../dependency/data",
                "prefix/lib/node_modules/dependency/data",
            ),
        ];
        for (program, body, data) in tools {
            operator.add_script(&home.join(program), body);
            write(home.join(data), "ran\n");
        }
        operator.outside("cd; mkdir .local/bin prefix/bin; ln -s ../lib/one/cli .local/bin/one; ln -s ~/.local/share/pipx/venvs/two/bin/two .local/bin; ln -s ../lib/node_modules/five/bin/cli.js prefix/bin/five");
        for folder in [
            ".local/bin",
            ".pyenv/shims",
            ".nvm/versions/node/v22/bin",
            "prefix/bin",
        ] {
            operator.prepend_path(&home.join(folder));
        }
        operator
            .variables
            .insert("PYENV_ROOT".into(), text(&home.join(".pyenv")));
        let sandbox = operator.start();
        assert_eq!(
            sandbox.ok("one; two; three; four; five"),
            ["ran"; 5].join("\n")
        );
        sandbox.fails(&format!("echo x > {}/.local/bin/planted", home.display()));
    });
}

#[test]
fn host_hidden_credentials_beside_toolchains_stay_out() {
    on(CONFINING, |operator| {
        let home = operator.home.clone();
        for program in [
            ".cargo/bin/a",
            ".local/bin/b",
            ".fly/bin/c",
            "other/bin/d",
            "other/target/release/e",
            "Downloads/f",
            ".nvm/versions/node/v22/bin/g",
        ] {
            operator.add_script(&home.join(program), "true");
        }
        let secrets = [
            ".cargo/credentials.toml",
            ".local/share/keyrings/login",
            ".fly/config.yml",
            "other/lib/source",
            "other/target/release/data",
            "other/.git/config",
            "Downloads/statement",
            ".nvm/versions/node/v22/etc/npmrc",
        ];
        secrets
            .iter()
            .for_each(|path| write(home.join(path), &format!("_authToken={SECRET}")));
        write(
            home.join(".cargo/config.toml"),
            &format!(
                "[registry]\ntoken = '{SECRET}'\n[env]\nA = '{SECRET}'\n[source.a]\nregistry = 'https://u:{SECRET}@a.invalid'\n[alias]\nkept = 'test'\n"
            ),
        );
        write(
            home.join(".npmrc"),
            &format!(
                "registry=https://a.invalid/\n//a.invalid/:_authToken={SECRET}\n@b:registry=https://{SECRET}@b.invalid/\n"
            ),
        );
        operator.outside("cd ~/.local/bin && ln -s ~/other/target/release/e ~/Downloads/f .");
        for folder in [
            ".cargo/bin",
            ".local/bin",
            ".fly/bin",
            "other/bin",
            ".nvm/versions/node/v22/bin",
            "",
            ".local",
        ] {
            operator.prepend_path(&home.join(folder));
        }
        let sandbox = operator.start();
        sandbox.ok(
            "a; b; c; d; e; f; g; grep -q kept $CARGO_HOME/config.toml; grep -q a.invalid ~/.npmrc",
        );
        for path in secrets.iter().chain(&[".cargo/config.toml", ".npmrc"]) {
            operator.keeps_secret(&sandbox, &format!("cat ~/{path} {}/{path}", home.display()));
        }
    });
}

#[test]
fn host_hidden_a_conda_installation_comes_without_its_credentials() {
    on(CONFINING, |operator| {
        let base = operator.home.join("miniconda3");
        let channel = format!("https://conda.invalid/t/{SECRET}/private\n");
        let secrets = [
            ("conda-meta/state", SECRET),
            ("conda-meta/history", &channel),
            ("etc/conda/activate.d/keys.sh", SECRET),
            ("condarc", &channel),
            (".condarc", &channel),
            ("pkgs/urls.txt", &channel),
        ];
        for (top, (path, content)) in ["", "envs/other"]
            .iter()
            .flat_map(|top| secrets.map(|it| (top, it)))
        {
            write(base.join(top).join(path), content);
        }
        operator.add_script(&base.join("bin/tool"), "true");
        operator.prepend_path(&base.join("bin"));
        let sandbox = operator.start();
        sandbox.ok("tool");
        operator.keeps_secret(&sandbox, &format!("grep -r {SECRET} {}", base.display()));
    });
}

#[test]
fn a_tool_named_by_the_policy_comes_with_its_install_folder() {
    on(CONFINING, |operator| {
        let program = operator.top.join("agents/node_modules/adapter/dist/main");
        operator.add_script(&program, "cat $(dirname $0)/../../dependency/data");
        write(
            operator.top.join("agents/node_modules/dependency/data"),
            "ran",
        );
        operator.policy.tools.push(program.clone());
        assert_eq!(operator.start().ok(&text(&program)), "ran");
    });
}

#[test]
fn caches_are_there_and_the_hosts_copies_do_not_change() {
    on(CONFINING, |operator| {
        let cached = operator.home.join(".npm/_cacache/content-v2/package");
        write(&cached, "cached");
        write(operator.home.join(".cache/private"), SECRET);
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("mkdir -p ~/.cache && echo x > ~/.cache/x && touch ~/.npm/_cacache/new && cat ~/.npm/_cacache/content-v2/package"), "cached");
        let rewritten = sandbox
            .sh("echo poisoned > ~/.npm/_cacache/content-v2/package")
            .exit
            .success();
        assert!(rewritten || !operator.is(Backend::Native));
        operator.keeps_secret(&sandbox, "cat ~/.cache/private");
        drop(sandbox);
        assert_eq!(
            operator
                .outside("cd; cat .npm/_cacache/content-v2/package; echo; ls .cache .npm/_cacache"),
            "cached\n.cache:\nprivate\n\n.npm/_cacache:\ncontent-v2"
        );
    });
}

#[test]
fn settings_that_link_out_of_etc_resolve() {
    // Decoys over the real files, in a mount namespace in which this test is root.
    if inner().is_none() {
        let operator = Operator::new(Backend::Auto);
        let plant = format!(
            "cd {} && mkdir etc run store && cp -a /etc/alternatives /etc/ld.so.* /etc/passwd /etc/group /etc/hosts etc 2> /dev/null; echo nameserver > store/real
             ln -s ../store/real run/stub && ln -s $PWD/run/stub etc/resolv.conf && mkdir -p etc/ssl/certs && ln -s $PWD/run/stub etc/ssl/certs/ca-certificates.crt
             mount --bind etc /etc && exec \"$@\"",
            operator.top.display()
        );
        return on(NATIVE, |_| {
            passes(again(&["unshare", "-Urm", "sh", "-c", &plant, "sh"], ""))
        });
    }
    on(CONFINING, |operator| {
        assert_eq!(
            operator
                .start()
                .ok("cat /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt"),
            "nameserver\nnameserver"
        )
    });
}

#[test]
fn a_program_whose_loader_is_in_the_nix_store_runs() {
    // A root with a decoy /nix beside the real trees, in a mount namespace of this test's own.
    if inner().is_none() {
        let operator = Operator::new(Backend::Auto);
        let plant = format!(
            "set -e; new={}/root; mkdir $new; mount -t tmpfs decoy $new; mkdir -p $new/nix/store/libc $new/old
             for path in /*; do
                 if [ -L $path ]; then cp -P $path $new; elif [ -d $path -a $path != /nix ]; then mkdir $new$path; mount --rbind $path $new$path; fi
             done
             cp $(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*') $new/nix/store/libc/ld.so; cd $new; /sbin/pivot_root . old; exec \"$@\"",
            operator.top.display()
        );
        return on(NATIVE, |_| {
            passes(again(&["unshare", "-Urm", "sh", "-c", &plant, "sh"], ""))
        });
    }
    on(CONFINING, |operator| {
        operator.outside("echo 'int main(void) { return 7; }' | cc -xc -o program -Wl,--dynamic-linker=/nix/store/libc/ld.so -");
        assert_eq!(
            operator.start().command("./program").status().unwrap().code,
            Some(7)
        );
    });
}
