//! Settings, and the hooks that they lead to.

use std::path::PathBuf;

use stockade_git::{Config, Setting, code_paths, without_logins};

use crate::world::{World, pick, write};

/// As `git config --list -z` prints them.
fn listing(config: &Config) -> String {
    let line = |setting: &Setting| {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let middle = setting
            .subsection
            .as_ref()
            .map(|name| text(name) + ".")
            .unwrap_or_default();
        let value = setting
            .value
            .as_ref()
            .map(|value| format!("\n{}", text(value)))
            .unwrap_or_default();
        format!("{}.{middle}{}{value}\0", setting.section, setting.key)
    };
    config.settings().iter().map(line).collect()
}

#[test]
fn git_agrees_on_the_syntax_of_generated_files() {
    let pieces = [
        "[core]",
        "[Core \"S u\\\"b\"]",
        "[a.B]",
        "[a \"\"]",
        "[",
        "]",
        "\n",
        "\n",
        "\n",
        "\r\n",
        "\nKey",
        "\nk-2 = ",
        "\nk=",
        "\nk = ",
        "v",
        "W",
        " ",
        "\"",
        "\"q ;\"",
        "\\n",
        "\\\n",
        "\\\\",
        "\\x",
        "#c",
        ";",
        "=",
        "é",
    ];
    let (world, mut sound) = (World::new(), 0);
    for seed in 0..400 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let text = String::from("[s]\nk =")
            + &(0..random.usize(1..9))
                .map(|_| pick(random, &pieces))
                .collect::<String>();
        write(world.project.join("file"), &text);
        let by_git = world.run(&world.project, "git config --file file --list -z");
        let ours = Config::parse(text.as_bytes()).sound();
        assert_eq!(ours.is_ok(), by_git.status.success(), "{text:?}");
        if let Ok(ours) = ours {
            assert_eq!(
                listing(&ours),
                String::from_utf8_lossy(&by_git.stdout),
                "{text:?}"
            );
            assert_eq!(
                listing(&Config::parse(&ours.to_bytes())),
                listing(&ours),
                "{text:?}"
            );
            sound += 1;
        }
    }
    assert!((100..390).contains(&sound), "{sound}");
}

/// Fills every source of settings with includes, conditions and competing values.
fn generate(world: &mut World, seed: u64) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let conditions = [
        "gitdir:~/work/",
        "gitdir:~/else/",
        "gitdir:App/.git",
        "gitdir:app/",
        "gitdir/i:WORK/app/",
        "gitdir:./work/",
        "gitdir:~/w*/[A-B]pp/",
        "gitdir:~/*/.git",
        "gitdir:**/{App,x}/",
        "onbranch:topic/",
        "onbranch:topic",
        "onbranch:*/one",
        "hasconfig:remote.*.url:https://host/**",
        "hasconfig:remote.*.url:https://*",
        "unknown:x",
    ];
    let home = world.home.display().to_string();
    let mut count = 0;
    let mut lines = |random: &mut fastrand::Rng, includes: &[&str]| {
        let line = |_| {
            count += 1;
            let start = pick(random, &["", "~/work/App/", &format!("{home}/work/App/")]).to_owned();
            let end = pick(random, &["", " # note", " ;", " x"]);
            match random.usize(..if includes.is_empty() { 2 } else { 5 }) {
                0 => format!("[core]\n\thooksPath = {start}h{count}{end}\n"),
                1 => format!("[CORE]\nexcludesfile = \"{start}e{count}\"{end}\n"),
                2 => format!("[include]\npath = {}\n", pick(random, includes)),
                _ => format!(
                    "[includeIf \"{}\"]\npath = {}\n",
                    pick(random, &conditions),
                    pick(random, includes)
                ),
            }
        };
        (0..seed % 4).map(line).collect::<String>()
    };
    for leaf in ["a", "b c", "work/App/.git/a"] {
        write(world.home.join(leaf), lines(random, &[]));
    }
    write(
        world.home.join("more/d"),
        lines(random, &["../a", "~/b c", "missing"]),
    );
    for file in [
        "system",
        ".gitconfig",
        ".config/git/config",
        "xdg/git/config",
        "named",
        "work/App/.git/config.worktree",
    ] {
        let text = if random.bool() {
            lines(random, &["a", "~/b c", "~/more/d"])
        } else {
            String::new()
        };
        write(world.home.join(file), text);
    }
    let local = format!(
        "[core]\nrepositoryformatversion = 1\n[extensions]\nworktreeConfig = {}\n{}[remote \"o\"]\nurl = {}\n",
        random.bool(),
        if random.bool() {
            lines(random, &["a", "~/more/d"])
        } else {
            String::new()
        },
        pick(random, &["https://host/a/b", "https://other"])
    );
    write(world.project.join(".git/config"), local);
    let variables = [
        ("XDG_CONFIG_HOME", format!("{home}/xdg")),
        ("GIT_CONFIG_GLOBAL", format!("{home}/named")),
        ("GIT_CONFIG_NOSYSTEM", "yes".into()),
        ("GIT_CONFIG_COUNT", "1".into()),
        (
            "GIT_CONFIG_PARAMETERS",
            "'core.excludesFile'='it'\\''s' 'a.b=c'".into(),
        ),
    ];
    for (name, value) in variables {
        world.variables.remove(name);
        world
            .variables
            .extend((random.usize(..5) == 0).then(|| (name.into(), value)));
    }
    world
        .variables
        .insert("GIT_CONFIG_KEY_0".into(), "include.path".into());
    world
        .variables
        .insert("GIT_CONFIG_VALUE_0".into(), "~/a".into());
}

#[test]
fn git_agrees_on_every_source_of_generated_settings() {
    let mut world = World::new();
    for seed in 0..200 {
        generate(&mut world, seed);
        let (folders, environment) = (world.folders(), world.environment());
        let config = Config::in_force(Some(&folders), &environment)
            .sound()
            .unwrap();
        let by_git = world.sh("git rev-parse --git-path hooks; git config --path core.excludesFile || echo; git config --list -z");
        let [hooks, excludes, all] = by_git.splitn(3, '\n').collect::<Vec<_>>()[..] else {
            panic!("{by_git}")
        };
        assert_eq!(listing(&config), all, "seed {seed}");

        let folder = world
            .variables
            .get("XDG_CONFIG_HOME")
            .map_or(world.home.join(".config"), PathBuf::from);
        let excludes = if excludes.is_empty() {
            folder.join("git/ignore")
        } else {
            world.project.join(excludes)
        };
        assert_eq!(
            config.excludes_file(&world.project, &environment),
            Some(excludes),
            "seed {seed}"
        );
        let code = code_paths(&world.project, Some(&folders), &environment).unwrap();
        assert!(
            code.contains(&world.project.join(hooks)),
            "seed {seed}: {hooks} is not in {code:?}"
        );
    }
}

#[test]
fn git_agrees_on_which_scripts_run() {
    let cases = [
        (
            "git config core.hooksPath \"$PWD\"",
            "pre-commit",
            "git commit -qm x",
        ),
        (
            "git config --global core.hooksPath h",
            "h/pre-commit",
            "git commit -qm x",
        ),
        (
            "mkdir -p .git/hooks; ln -s ../../s .git/hooks/pre-commit",
            "s",
            "git commit -qm x",
        ),
        (
            "git config core.fsmonitor tools/watch",
            "tools/watch",
            "git status",
        ),
        (
            "git config --global filter.f.clean 'sh s %f'; echo '* filter=f' > .gitattributes",
            "s",
            "git add --renormalize .",
        ),
        (
            "git config diff.external '\"$HOME/work/App/my diff\"'",
            "my diff",
            "git diff --cached",
        ),
        (
            "git config --global alias.x '!cd . && A=1 ./s'",
            "s",
            "git x",
        ),
        (
            "git config core.editor 'sh -c ./s'",
            "s",
            "git commit || true",
        ),
    ];
    for (setup, script, trigger) in cases {
        let world = World::new();
        write(world.project.join(script), "#!/bin/sh\n: > ~/ran\n");
        world.sh(&format!(
            "chmod +x '{script}'; echo data > data; git add .; {setup}; {trigger}"
        ));
        assert!(world.home.join("ran").exists(), "{setup}");
        let code =
            code_paths(&world.project, Some(&world.folders()), &world.environment()).unwrap();
        let covers = |name: &str| {
            code.iter()
                .filter_map(|path| path.canonicalize().ok())
                .any(|path| world.project.join(name).starts_with(path))
        };
        assert!(covers(script) && !covers("data"), "{setup}: {code:?}");
    }
}

#[test]
fn every_file_that_a_command_names_counts() {
    let world = World::new();
    let files = "README.md l.sh x m.js tools/a.sh tools/deep/b cmd/main.go pkg/mod.py src/index.js";
    let files = Vec::from_iter(files.split(' ').chain(["my tools/x.py"]));
    for file in &files {
        write(world.project.join(file), "");
    }
    let cases: &[(&str, &[&str])] = &[
        ("bash -euo pipefail l.sh", &["l.sh"]),
        ("bash -euo pipefail later.sh", &["later.sh"]),
        ("cd tools && ./a.sh", &["tools/a.sh"]),
        ("(cd tools;cd deep;sh b)", &["tools/deep/b"]),
        ("cd 'my tools' && python3 x.py", &["my tools/x.py"]),
        ("env -C tools sh a.sh", &["tools/a.sh"]),
        ("timeout 30s x", &["x"]),
        ("python3 -W ignore x", &["x"]),
        ("uv run python3.12 -m pkg.mod", &["pkg/mod.py"]),
        ("node -r ./m x", &["x", "m.js"]),
        ("go run ./cmd", &["cmd/main.go"]),
        ("sh <x", &["x"]),
        ("cat x|sh", &["x"]),
        ("vim -S x", &["x"]),
        ("awk -fx --file=l.sh", &["l.sh", "x"]),
        (
            "sh -c \"true; python 'my tools/x.py'|cat\"",
            &["my tools/x.py"],
        ),
        ("\"$root/l.sh\"; $(pwd)/x", &["l.sh", "x"]),
        ("vim README.md", &[]),
        ("grep -c . .git/HEAD .git/index; sh .git/own", &[".git/own"]),
        ("git add . && eslint src", &[]),
    ];
    for (command, expected) in cases {
        write(world.home.join("command"), format!("!{command}"));
        world.sh("git config alias.it \"$(cat ~/command)\"");
        let code =
            code_paths(&world.project, Some(&world.folders()), &world.environment()).unwrap();
        let others = "later.sh src . .git/HEAD .git/index .git/own".split(' ');
        let known = files.iter().copied().chain(others);
        let counted = known.filter(|file| code.contains(&world.project.join(file)));
        assert_eq!(Vec::from_iter(counted), *expected, "{command}");
    }
}

#[test]
fn a_hook_managers_settings_count_once_its_hook_is_installed() {
    let cases = [
        (
            "ARGS=(hook-impl --config=ci/hooks.yaml --hook-type=pre-commit)",
            "ci/hooks.yaml",
        ),
        ("exec python -mpre_commit", ".pre-commit-config.yaml"),
        ("call_lefthook run pre-commit", "lefthook.yml"),
        (
            "call_lefthook run pre-commit",
            ".config/lefthook-local.toml",
        ),
    ];
    for (hook, file) in cases {
        let world = World::new();
        let counts = || {
            code_paths(&world.project, Some(&world.folders()), &world.environment())
                .unwrap()
                .contains(&world.project.join(file))
        };
        assert!(!counts());
        write(world.project.join(".git/hooks/pre-commit"), hook);
        assert!(counts(), "{hook}");
    }
}

#[test]
fn logins_leave_urls_and_an_ssh_user_stays() {
    let cases = [
        (
            "pull https://bot:TOKEN@host/r main: Fast-forward\n",
            "pull https://host/r main: Fast-forward\n",
        ),
        (
            "https://TOKEN@host/a@b?key=TOKEN http://u:p?@w@host",
            "https://host/a@b http://host",
        ),
        (
            "ssh://git@host:22/r git+ssh://git:TOKEN@host/r git@host:r",
            "ssh://git@host:22/r git+ssh://git@host/r git@host:r",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(without_logins(text.as_bytes()), expected.as_bytes());
    }
}
