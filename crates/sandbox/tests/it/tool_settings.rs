//! Each tool's settings and caches are there, wherever they are kept, and no credential is.

use crate::support::*;
use stockade_sandbox::{Backend, Network};

/// A file, what it holds with `SECRET` for the decoy, and what must be left of it inside.
const FILES: &[(&str, &str, &str)] = &[
    (
        ".npmrc",
        "registry=https://u:SECRET@a.invalid/npm/ ; SECRET\n//a.invalid/:_authToken=SECRET\nnew-kind=SECRET\n@b:registry=https://b.invalid/?t=SECRET\n",
        "@b:registry=https://withheld.invalid/\nregistry=https://a.invalid/npm/",
    ),
    (
        ".config/pip/pip.conf",
        "# SECRET\n[global]\nindex_url: https://SECRET@a.invalid/simple\nproxy = u:SECRET@p.invalid\nextra-index-url =\n  https://b.invalid/\n  https://u:SECRET/x@c.invalid/\n  https://d.invalid/aB3dE6gH9jK2mN5p/simple\n",
        "[global]\nextra-index-url=https://b.invalid/ https://withheld.invalid/ https://withheld.invalid/\nindex-url=https://a.invalid/simple",
    ),
    (
        ".config/uv/uv.toml",
        "offline = true\npublish-url = 'https://a.invalid/SECRET'\n[[index]]\nurl = 'https://u:SECRET@a.invalid/simple'\ndefault = true\n",
        "offline = true\n\n[[index]]\ndefault = true\nurl = \"https://a.invalid/simple\"",
    ),
    (
        ".config/go/env",
        "GOPRIVATE=*.corp.invalid\nGOAUTH=echo SECRET\nGOFLAGS=-mod=mod -ldflags=-X=main.k=SECRET\nGOPROXY=https://u:SECRET@a.invalid,direct\nGONOPROXY=u:SECRET@a.invalid\n",
        "GOFLAGS=-mod=mod\nGOPRIVATE=*.corp.invalid\nGOPROXY=https://a.invalid,direct",
    ),
    (
        ".config/pnpm/rc",
        "offline=true\nregistry=https://SECRET,x@a.invalid/\n_auth=SECRET\n",
        "offline=true\nregistry=https://withheld.invalid/",
    ),
    (
        ".yarnrc.yml",
        "npmAuthToken: SECRET\nenableGlobalCache: false\nnpmScopes:\n  b: {npmAuthIdent: SECRET, npmRegistryServer: 'https://b.invalid'}\n",
        "\"enableGlobalCache\": false\n\"npmScopes\": {\"b\": {\"npmRegistryServer\": \"https://b.invalid\"}}",
    ),
    (
        ".yarnrc",
        "registry \"https://u:SECRET@a.invalid\"\n\"//a.invalid/:_authToken\" SECRET\n",
        "\"registry\" \"https://a.invalid\"",
    ),
    (
        ".m2/settings.xml",
        "<settings xmlns='x'><!-- SECRET --><servers><server><id>a</id><password>SECRET</password></server></servers><mirrors><mirror><id>a</id><url>https://u:SECRET@a.invalid/</url></mirror><mirror><id>b</id></mirror></mirrors><profiles><profile><properties><k>SECRET</k></properties></profile></profiles></settings>",
        "<settings>\n<mirrors>\n<mirror>\n<id>a</id>\n<url>https://a.invalid/</url>\n</mirror>\n<mirror>\n<id>b</id>\n</mirror>\n</mirrors>\n</settings>",
    ),
    (
        ".gradle/gradle.properties",
        "repoUser=SECRET\norg.gradle.jvmargs=-Xmx1g \\\n  -Dhttps.proxyPassword=SECRET\n",
        "org.gradle.jvmargs=-Xmx1g",
    ),
];

fn set(operator: &mut Operator, name: &str, value: &str) {
    operator.variables.insert(name.into(), value.into());
}

#[test]
fn tool_settings_come_in_without_credentials() {
    on(CONFINING, |operator| {
        for (name, content, _) in FILES {
            write(operator.home.join(name), &content.replace("SECRET", SECRET));
        }
        set(operator, "GOPRIVATE", "corp.invalid");
        let index = format!("https://u:{SECRET}@a.invalid/simple");
        set(operator, "PIP_INDEX_URL", &index);
        set(operator, "UV_INDEX_CORP_PASSWORD", SECRET);
        set(operator, "MAVEN_OPTS", &format!("-Xmx1g -Dk={SECRET}"));
        let sandbox = operator.start();
        for (name, _, kept) in FILES {
            assert_eq!(sandbox.ok(&format!("cat ~/{name}")), *kept);
            let on_host = operator.home.join(name);
            operator.keeps_secret(&sandbox, &format!("cat {}", on_host.display()));
        }
        assert_eq!(
            sandbox.ok("echo $GOPRIVATE $PIP_INDEX_URL $MAVEN_OPTS"),
            "corp.invalid https://a.invalid/simple -Xmx1g"
        );
        operator.keeps_secret(&sandbox, "env");
    });
}

#[test]
fn tool_settings_keep_out_a_cache_that_records_their_credential() {
    const CACHES: [&str; 3] = [".npm/_cacache/index-v5", ".cache/yarn", ".cache/pip/wheels"];
    for (npm, pip, shown) in [
        ("https://a.invalid/", "ssh://git@a.invalid/", "0 1 2"),
        ("https://a.invalid/", "https://u:p@a.invalid/", "0 1"),
        ("${PIP_INDEX_URL}", "https://u:p@a.invalid/", ""),
        ("https://u:p@a.invalid/", "https://a.invalid/", "2"),
        (
            "https://a.invalid/",
            "https://a.invalid/aB3dE6gH9jK2mN5p/",
            "0 1",
        ),
    ] {
        on(NATIVE, |operator| {
            for (index, cache) in CACHES.iter().enumerate() {
                write(operator.home.join(cache).join("a"), &format!("{index}\n"));
            }
            write(
                operator.home.join(".npmrc"),
                &format!("registry={npm}\nproxy=http://u:p@a.invalid"),
            );
            set(operator, "PIP_INDEX_URL", pip);
            let files = CACHES.map(|it| format!("~/{it}/a")).join(" ");
            let sandbox = operator.start();
            assert_eq!(
                sandbox.ok(&format!("echo $(cat {files} 2>/dev/null)")),
                shown
            );
            let has_note = sandbox
                .report()
                .notes
                .iter()
                .any(|it| it.code == "cache-withheld");
            assert_eq!(has_note, shown != "0 1 2");
            sandbox.read_hints("npm error code ENOTCACHED");
            assert_eq!(sandbox.hints().is_empty(), !has_note);
        });
    }
}

#[test]
fn a_folder_that_cargos_settings_name_from_the_home_is_shown() {
    on(MOUNTING, |operator| {
        write(
            operator.home.join(".cargo/config.toml"),
            "[source.own]\ndirectory = 'vendored'\n[source.all]\ndirectory = '.'",
        );
        write(operator.home.join("vendored/crate"), "there");
        write(operator.home.join("diary"), SECRET);
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("cat ~/vendored/crate"), "there");
        operator.keeps_secret(&sandbox, "cat ~/diary");
    });
}

#[test]
fn tool_settings_in_a_shown_folder_lose_their_credentials() {
    on(CONFINING, |operator| {
        let maven = operator.home.join(".sdkman/candidates/maven/3");
        operator.add_script(&maven.join("bin/mvn"), "true");
        operator.prepend_path(&maven.join("bin"));
        let server = format!("<settings><server><password>{SECRET}</password></server></settings>");
        write(maven.join("conf/settings.xml"), &server);
        write(maven.join("pip.ini"), &format!("[global]\nnew={SECRET}"));
        set(operator, "PIP_CONFIG_FILE", &text(&maven.join("pip.ini")));
        let sandbox = operator.start();
        for name in ["conf/settings.xml", "pip.ini"] {
            operator.keeps_secret(&sandbox, &format!("cat {}/{name}", maven.display()));
        }
    });
}

#[test]
fn caches_are_found_wherever_variables_and_settings_put_them() {
    on(NATIVE, |operator| {
        let top = text(&operator.top);
        let cached = [
            "go/pkg/mod",
            "gocache",
            "xdg/pre-commit",
            "xdg/ms-playwright",
            "gradle/caches",
            "home/maven",
            "npm/_cacache",
            "pnpm/store",
        ];
        for folder in cached.iter().chain(&["wheels"]) {
            write(operator.top.join(folder).join("file"), "cached\n");
        }
        write(operator.top.join("gradle/init.d/a.gradle"), SECRET);
        write(operator.top.join("xdg/other"), SECRET);
        let go = format!("GOCACHE={top}/gocache");
        write(operator.top.join("settings/go/env"), &go);
        write(operator.home.join(".npmrc"), &format!("cache={top}/npm"));
        write(
            operator.home.join(".m2/settings.xml"),
            "<settings><localRepository>${user.home}/maven</localRepository></settings>",
        );
        for (name, folder) in [
            ("GOPATH", "go:/second"),
            ("XDG_CACHE_HOME", "xdg"),
            ("XDG_CONFIG_HOME", "settings"),
            ("GRADLE_USER_HOME", "gradle"),
            ("PNPM_HOME", "pnpm"),
            ("PIP_FIND_LINKS", "wheels"),
        ] {
            set(operator, name, &format!("{top}/{folder}"));
        }
        let sandbox = operator.start();
        let read = sandbox.ok(
            "for folder in $GOMODCACHE $GOCACHE $PRE_COMMIT_HOME $PLAYWRIGHT_BROWSERS_PATH $GRADLE_USER_HOME/caches \
                 $(sed -n 's,<localRepository>\\(.*\\)<.*,\\1,p' ~/.m2/settings.xml) $(sed -n s/cache=//p ~/.npmrc)/_cacache \
                 $(sed -n s/store-dir=//p ~/.config/pnpm/rc)
             do cat $folder/file; echo poisoned > $folder/file; done; touch $GRADLE_USER_HOME/lock; cat $PIP_FIND_LINKS/file",
        );
        assert_eq!(read, ["cached"; 9].join("\n"));
        sandbox.fails("touch $PIP_FIND_LINKS/new");
        for secret in ["gradle/init.d/a.gradle", "xdg/other"] {
            operator.keeps_secret(&sandbox, &format!("cat {top}/{secret}"));
        }
        drop(sandbox);
        for folder in cached {
            let left = operator.outside(&format!("cat {top}/{folder}/file"));
            assert_eq!(left, "cached");
        }
    });
}

#[test]
fn a_moved_cache_can_be_written_on_every_backend() {
    on(CONFINING, |operator| {
        let cache = operator.top.join("gocache");
        write(cache.join("file"), "");
        set(operator, "GOCACHE", &text(&cache));
        operator
            .start()
            .ok("cache=${GOCACHE:-$HOME/.cache/go-build}; mkdir -p $cache; touch $cache/new");
        assert!(!cache.join("new").exists());
    });
}

#[test]
fn go_gets_its_builds_and_can_replace_them_on_every_backend() {
    let places = [
        "mkdir -p ~/.cache/go-build",
        "mkdir -p ~/../disk/go-build && ln -s ../disk ~/.cache",
        "mkdir -p ~/../moved ~/.cache ~/.config/go && echo GOCACHE=$(realpath ~/../moved) > ~/.config/go/env",
    ];
    for place in places {
        on(&[Backend::Native, Backend::Landlock], |operator| {
            let [built, linked] = ["a", "b"].map(|digit| digit.repeat(64));
            let enter = "cd $(sed -n s/GOCACHE=//p ~/.config/go/env 2> /dev/null | grep . || echo ${GOCACHE:-~/.cache/go-build})";
            write(operator.home.join("secret"), SECRET);
            operator.outside(&format!(
                "mkdir server; touch server/go.mod; {place}; {enter}; mkdir 01 aa bb
                 echo v1 01 {built} 6 1 > 01/01-a; echo built > aa/{built}-d
                 echo v1 02 {linked} 6 1 > 01/02-a; ln -s ~/secret bb/{linked}-d; ln -s ~/secret 01/03-a"
            ));
            let list = format!("{enter}; find . -type f | sort | xargs cksum");
            let before = operator.outside(&list);
            let seen = operator.start().ok(&format!(
                "{enter}; cat 01/01-a aa/*; cat bb/* 01/03-a 2> /dev/null || true
                 echo new > 01/01-a; echo new > aa/other-d; (echo new > aa/{built}-d) 2> /dev/null || true"
            ));
            assert_eq!(seen, format!("v1 01 {built} 6 1\nbuilt"), "{place}");
            assert_eq!(operator.outside(&list), before);
            if operator.policy.backend == Backend::Landlock {
                // Go could not replace an output that it cannot read, so it is not told of that one.
                operator.start().ok(&format!("{enter}; test ! -e 01/02-a"));
            }
        });
    }
}

#[test]
fn policy_source_nothing_in_the_workspace_chooses_a_cache() {
    on(CONFINING, |operator| {
        let (home, project) = (text(&operator.home), text(&operator.project));
        write(operator.home.join("private/bin/python"), SECRET);
        operator.outside(
            "chmod +x ~/private/bin/python; mkdir -p .venv/bin ~/.config/go; ln -s ~/private/bin/python .venv/bin
             echo home = ~/private/bin > .venv/pyvenv.cfg; ln -s ~/private link
             echo store-dir=$HOME/private > .npmrc; echo GOMODCACHE=$HOME/private > env; ln -s $PWD/env ~/.config/go",
        );
        for (name, value) in [
            ("NPM_CONFIG_USERCONFIG", format!("{project}/.npmrc")),
            ("PUPPETEER_CACHE_DIR", format!("{project}/link")),
            ("PIP_FIND_LINKS", format!("{project}/link")),
            ("VIRTUAL_ENV", format!("{project}/.venv")),
            ("npm_execpath", "/usr/bin/npx".into()),
            ("npm_config_store_dir", format!("{home}/private")),
        ] {
            set(operator, name, &value);
        }
        let script = format!("cat {home}/private/bin/python ~/go/pkg/mod/bin/python");
        operator.keeps_secret(&operator.start(), &script);
    });
}

#[test]
fn host_hidden_a_cache_is_never_a_folder_that_holds_more() {
    on(NATIVE, |operator| {
        let secrets = [".cache/a", ".ssh/a/b", ".m2/a", "other/a", "git/a"];
        for name in secrets {
            write(operator.home.join(name), SECRET);
        }
        write(operator.home.join(".m2/settings.xml"), "<settings/>");
        write(operator.home.join("other/.git/HEAD"), "");
        let home = text(&operator.home);
        set(operator, "CARGO_HOME", &home);
        for folder in ["", ".cache", ".ssh/a", ".m2", "other"] {
            let folder = text(&operator.home.join(folder));
            set(operator, "GOCACHE", &folder);
            set(operator, "PIP_FIND_LINKS", &folder);
            let script = format!("cd; cat {}", secrets.join(" "));
            operator.keeps_secret(&operator.start(), &script);
        }
    });
}

#[test]
fn a_virtual_environment_finds_a_python_that_path_does_not_reach() {
    on(CONFINING, |operator| {
        let moved = operator.top.join("pythons");
        set(operator, "UV_PYTHON_INSTALL_DIR", &text(&moved));
        for prefix in [operator.home.join(".pyenv/versions/3"), moved.join("3")] {
            operator.add_script(&prefix.join("bin/python"), "echo ran");
            write(prefix.join("pip.conf"), &format!("password={SECRET}"));
            let prefix = text(&prefix);
            operator.outside(&format!(
                "mkdir -p .venv/bin; ln -sf {prefix}/bin/python .venv/bin"
            ));
            let sandbox = operator.start();
            assert_eq!(sandbox.ok(".venv/bin/python"), "ran");
            sandbox.fails(&format!("touch {prefix}/bin/planted"));
            operator.keeps_secret(&sandbox, &format!("cat {prefix}/pip.conf"));
        }
    });
}

#[test]
fn uv_and_npm_leave_their_index_alone_only_where_none_can_be_reached() {
    on(NATIVE, |operator| {
        write(operator.home.join(".cache/uv/file"), "");
        write(operator.home.join(".npm/_cacache/file"), "");
        let sandbox = operator.start();
        let both = "echo $UV_OFFLINE $npm_config_update_notifier";
        assert_eq!(sandbox.ok(both), "1 false");
        let mut proxied = sandbox.command("printenv");
        proxied
            .arg("UV_OFFLINE")
            .env("HTTPS_PROXY", "http://a.invalid");
        assert_eq!(proxied.status().unwrap().code, Some(1));
        operator.policy.network = Network::Host;
        assert_eq!(operator.start().ok(both), "");
    });
}

#[test]
fn without_mounts_pre_commit_can_write_its_index_and_maven_finds_its_home() {
    on(&[Backend::Landlock], |operator| {
        for name in [
            ".cache/pre-commit/db.db",
            ".cache/pre-commit/repo/hook",
            ".m2/repository/jar",
        ] {
            write(operator.home.join(name), "cached\n");
        }
        let read = operator.start().ok(
            "cd ~/.cache/pre-commit; cat db.db repo/hook; echo used >> db.db
             . ~/.mavenrc; home=${MAVEN_OPTS#-Duser.home=}; cat ${home% }/.m2/repository/jar",
        );
        assert_eq!(read, ["cached"; 3].join("\n"));
        assert_eq!(operator.outside("cat ~/.cache/pre-commit/db.db"), "cached");
    });
}
