//! A home whose folders and files are links, as a manager of dotfiles or a second disk leaves it.

use crate::support::*;
use stockade_sandbox::Access;

#[test]
fn a_linked_folder_of_the_home_can_be_written_and_the_hosts_stays_as_it_is() {
    on(CONFINING, |operator| {
        let disk = operator.top.join("disk");
        write(disk.join("cache/pip/http/entry"), "cached");
        write(disk.join("cache/other/key"), SECRET);
        operator.add_script(&operator.home.join("dotfiles/local/bin/tool"), "true");
        operator.outside(&format!(
            "ln -s {}/cache ~/.cache; ln -s dotfiles/local ~/.local",
            text(&disk)
        ));
        operator.prepend_path(&operator.home.join(".local/bin"));
        let sandbox = operator.start();
        sandbox.ok("tool && ~/.local/bin/tool && mkdir -p ~/.cache/new ~/.local/share");
        if MOUNTING.contains(&operator.policy.backend) {
            assert_eq!(sandbox.ok("cat ~/.cache/pip/http/entry"), "cached");
        }
        operator.keeps_secret(&sandbox, "cat ~/.cache/other/key");
        operator.outside("test ! -e ~/.cache/new && test ! -e ~/.local/share");
    });
}

#[test]
fn settings_arrive_in_a_linked_folder_of_which_a_part_is_granted() {
    on(CONFINING, |operator| {
        let config = operator.home.join("dotfiles/config");
        write(config.join("git/ignore"), "*.o\n");
        write(
            config.join("pip/pip.conf"),
            "[global]\nindex-url = https://mirror.invalid/simple\n",
        );
        write(config.join("tool/settings"), "granted");
        operator.outside("git init -q && touch a.o a.c && ln -s dotfiles/config ~/.config");
        operator
            .policy
            .read
            .push(operator.home.join(".config/tool"));
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("cat ~/.config/tool/settings"), "granted");
        assert_eq!(sandbox.ok("git status --short"), "?? a.c");
        sandbox.ok("grep -q mirror.invalid ~/.config/pip/pip.conf");
    });
}

#[test]
fn a_linked_settings_file_is_filtered_until_it_is_granted() {
    on(CONFINING, |operator| {
        let whole = format!("registry=https://a.invalid/\n//a.invalid/:_authToken={SECRET}");
        write(operator.home.join("dotfiles/npmrc"), &whole);
        operator.outside("ln -s dotfiles/npmrc ~/.npmrc");
        let link = operator.home.join(".npmrc");
        assert_eq!(
            operator.start().ok("cat ~/.npmrc"),
            "registry=https://a.invalid/"
        );
        if MOUNTING.contains(&operator.policy.backend) {
            let explained = operator.policy.explain(&operator.host(), &link).unwrap();
            assert_eq!(explained.path, link);
            assert_ne!(explained.access, Access::Absent);
        }
        operator.policy.read.push(link);
        assert_eq!(operator.start().ok("cat ~/.npmrc"), whole);
    });
}

#[test]
fn policy_source_a_linked_policy_file_cannot_be_written_inside_a_grant() {
    on(CONFINING, |operator| {
        let dotfiles = operator.home.join("dotfiles");
        write(dotfiles.join("policy.toml"), "");
        operator.outside(
            "mkdir -p ~/.config/stockade && ln -s ../../dotfiles/policy.toml ~/.config/stockade",
        );
        operator.policy.write.push(dotfiles.clone());
        if !MOUNTING.contains(&operator.policy.backend) {
            return assert!(operator.refusal().contains("policy.toml"));
        }
        let sandbox = operator.start();
        sandbox.ok("cat ~/dotfiles/policy.toml && echo free > ~/dotfiles/other");
        sandbox.fails("echo wider >> ~/dotfiles/policy.toml");
        sandbox.fails("mv ~/dotfiles/other ~/dotfiles/policy.toml");
        assert_eq!(read(dotfiles.join("policy.toml")), "");
    });
}

#[test]
fn a_linked_policy_file_in_the_workspace_is_protected_until_that_is_lifted() {
    on(MOUNTING, |operator| {
        operator.outside("mkdir -p ~/.config/stockade; touch mine.toml; ln -s $PWD/mine.toml ~/.config/stockade/policy.toml");
        operator.start().fails("echo wider >> mine.toml");
        operator.policy.unprotect.push("/mine.toml".into());
        operator.start().ok("echo wider >> mine.toml");
    });
}

#[test]
fn a_kept_home_keeps_what_is_written_where_the_operator_has_a_link() {
    on(CONFINING, |operator| {
        let disk = operator.top.join("disk");
        write(disk.join("cache/pip/http/entry"), "cached");
        write(disk.join("cache/other/key"), SECRET);
        write(
            operator.home.join("dotfiles/config/pip/pip.conf"),
            "[global]\ntimeout = 9",
        );
        operator.add_script(&operator.home.join("dotfiles/local/bin/tool"), "true");
        operator.outside(&format!(
            "ln -s {}/cache ~/.cache; ln -s dotfiles/local ~/.local; ln -s dotfiles/config ~/.config",
            text(&disk)
        ));
        operator.prepend_path(&operator.home.join(".local/bin"));
        operator.policy.read.push(operator.home.join(".config/pip"));
        let kept = operator.top.join("kept");
        operator.policy.home = Some(kept.clone());
        for _ in 0..2 {
            let sandbox = operator.start();
            sandbox.ok("tool && for it in cache local config; do mkdir -p ~/.$it && echo run >> ~/.$it/log || exit; done");
            if MOUNTING.contains(&operator.policy.backend) {
                assert_eq!(sandbox.ok("cat ~/.cache/pip/http/entry"), "cached");
                sandbox.ok("~/.local/bin/tool && grep timeout ~/.config/pip/pip.conf");
            }
            operator.keeps_secret(
                &sandbox,
                &format!("cat ~/.cache/other/key {}/cache/other/key", text(&disk)),
            );
        }
        for folder in [".cache", ".local", ".config"] {
            assert_eq!(read(kept.join(folder).join("log")), "run\nrun\n");
            assert!(!operator.home.join(folder).join("log").exists());
        }
    });
}

#[test]
fn a_kept_home_that_has_the_operators_link_gets_a_folder_for_it() {
    on(CONFINING, |operator| {
        let (disk, kept) = (operator.top.join("disk"), operator.top.join("kept"));
        operator.add_script(&disk.join("bin/tool"), "true");
        operator.outside(&format!(
            "mkdir {1} && ln -s {0} {1}/.local && ln -s {0} ~/.local",
            text(&disk),
            text(&kept)
        ));
        operator.prepend_path(&operator.home.join(".local/bin"));
        operator.policy.home = Some(kept.clone());
        let sandbox = operator.start();
        sandbox.ok("tool && mkdir -p ~/.local && echo run > ~/.local/log");
        if MOUNTING.contains(&operator.policy.backend) {
            sandbox.ok("~/.local/bin/tool");
        }
        assert_eq!(read(kept.join(".local/log")), "run\n");
        assert!(!disk.join("log").exists());
    });
}

#[test]
fn a_grant_through_a_link_holds_whatever_other_runs_do_with_the_kept_home() {
    for granted in [".cache", ".cache/models"] {
        on(MOUNTING, |operator| {
            let (disk, kept) = (operator.top.join("disk"), operator.top.join("kept"));
            write(disk.join("models/log"), "");
            operator.outside(&format!("ln -s {} ~/.cache", text(&disk)));
            operator.policy.home = Some(kept.clone());
            let log = operator.home.join(".cache/models/log");
            for word in ["host", "kept", "host", "kept"] {
                let grant = (word == "host").then(|| operator.home.join(granted));
                operator.policy.write = Vec::from_iter(grant);
                let script =
                    format!("mkdir -p ~/.cache/models && echo {word} >> ~/.cache/models/log");
                operator.start().ok(&script);
                let explained = operator.policy.explain(&operator.host(), &log).unwrap();
                assert_eq!(explained.access, Access::Write, "{explained:?}");
                assert!(word == "host" || explained.path == log, "{explained:?}");
            }
            assert_eq!(read(disk.join("models/log")), "host\nhost\n");
            assert_eq!(read(kept.join(".cache/models/log")), "kept\nkept\n");
        });
    }
}

#[test]
fn a_kept_home_gets_no_second_way_to_a_guarded_path() {
    on(MOUNTING, |operator| {
        let (disk, kept) = (operator.top.join("disk"), operator.top.join("kept"));
        write(disk.join("key"), SECRET);
        write(disk.join("open"), "open");
        operator.outside(&format!("ln -s {} ~/data", text(&disk)));
        operator.policy.home = Some(kept.clone());
        operator.policy.read.push(operator.home.join("data"));
        operator.policy.private.push(disk.join("key"));
        let sandbox = operator.start();
        assert_eq!(sandbox.ok("test -L ~/data && cat ~/data/open"), "open");
        operator.keeps_secret(&sandbox, "cat ~/data/key");
        drop(sandbox);
        operator.outside(&format!("cd {} && rm data && mkdir data", text(&kept)));
        assert!(operator.refusal().contains("has something else there"));
    });
}

#[test]
fn the_workspace_is_reached_by_the_link_that_the_shell_entered_it_by() {
    for is_staged in [false, true] {
        on(CONFINING, |operator| {
            let (copy, link) = (operator.top.join("copy"), operator.home.join("linked"));
            operator.outside("ln -s $PWD ~/linked");
            let tool = link.join("bin/tool");
            operator.add_script(&tool, "echo checkout");
            operator.add_script(&copy.join("bin/tool"), "echo copy");
            if MOUNTING.contains(&operator.policy.backend) {
                let error = operator.start().command(&tool).output().unwrap_err();
                assert!(error.to_string().contains("may lack a link"), "{error}");
            }
            operator.variables.insert("PWD".into(), text(&link));
            if is_staged {
                operator.policy = operator.policy.clone().staged(copy);
            }
            let sandbox = operator.start();
            let mut commands = [sandbox.command(&tool), sandbox.command("sh")];
            commands[1].arg(&tool);
            for mut command in commands {
                let said = String::from_utf8(command.output().unwrap().stdout).unwrap();
                assert_eq!(said.trim(), if is_staged { "copy" } else { "checkout" });
            }
        });
    }
}

#[test]
fn a_link_that_leads_elsewhere_or_lies_in_the_checkout_is_not_recreated() {
    for (target, link) in [("..", "$HOME/stale"), (".", "$PWD/itself")] {
        on(MOUNTING, |operator| {
            let copy = operator.top.join("copy");
            write(copy.join("file"), "");
            let link = operator.outside(&format!("ln -s {target} {link} && printf %s {link}"));
            operator.variables.insert("PWD".into(), link.clone());
            operator.policy = operator.policy.clone().staged(copy);
            operator.start().ok(&format!("test ! -L {link}"));
        });
    }
}

#[test]
fn a_link_planted_in_a_kept_home_removes_none_of_the_operators() {
    on(CONFINING, |operator| {
        let (disk, kept) = (operator.top.join("disk"), operator.top.join("kept"));
        write(disk.join("file"), "");
        operator.outside(&format!(
            "mkdir ~/a {1} && ln -s {0} ~/a/link && ln -s ~/a {1}/a",
            text(&disk),
            text(&kept)
        ));
        operator.policy.home = Some(kept);
        operator.policy.read.push(operator.home.join("a/link/file"));
        if MOUNTING.contains(&operator.policy.backend) {
            assert!(operator.refusal().contains("may have planted"));
        } else {
            operator.start().ok("true");
        }
        assert!(operator.home.join("a/link").is_symlink());
    });
}

#[test]
fn a_kept_home_loses_a_link_that_served_one_run_and_keeps_one_that_leads_to_its_files() {
    on(MOUNTING, |operator| {
        let (dotfiles, kept) = (operator.home.join("dotfiles"), operator.top.join("kept"));
        write(
            dotfiles.join("config/pip/pip.conf"),
            "[global]\ntimeout = 9",
        );
        write(dotfiles.join("blob"), "blob");
        write(kept.join("dotfiles/notes/own"), "own");
        operator.outside(&format!(
            "ln -s ../blob ~/dotfiles/config/near; for home in ~ {}; do ln -s dotfiles/notes $home/notes; ln -s dotfiles/notes $home/.local; done; ln -s dotfiles/config ~/.config",
            text(&kept)
        ));
        operator.policy.home = Some(kept);
        operator.policy.read = vec![operator.home.join(".config"), dotfiles.join("blob")];
        assert_eq!(operator.start().ok("cat ~/.config/near"), "blob");
        operator.policy.read.clear();
        let script =
            "test ! -L ~/.config && grep -q timeout ~/.config/pip/pip.conf && cat ~/notes/own";
        assert_eq!(operator.start().ok(script), "own");
        assert_eq!(operator.start().ok("cat ~/.local/own"), "own");
    });
}

#[test]
fn a_kept_home_keeps_its_own_links_and_gets_the_operators_to_a_grant() {
    on(MOUNTING, |operator| {
        let (disk, kept) = (operator.top.join("disk"), operator.top.join("kept"));
        write(disk.join("blob"), "blob");
        write(disk.join("data/file"), "");
        operator.outside(&format!(
            "mkdir {1}; ln -s ../blob {0}/data/near; ln -s {0}/data ~/data; ln -s {0} ~/media; ln -s {0} {1}/media",
            text(&disk),
            text(&kept)
        ));
        operator.policy.home = Some(kept);
        operator.policy.read = vec![operator.home.join("data"), disk.join("blob")];
        assert_eq!(operator.start().ok("cat ~/data/near"), "blob");
        operator.policy.read.clear();
        operator
            .start()
            .ok("test -L ~/media && ln -sfn /tmp ~/data");
        operator.policy.read.push(operator.home.join("data/file"));
        assert!(operator.refusal().contains("has something else there"));
    });
}

#[test]
fn a_kept_home_leads_to_every_project_beneath_the_link_to_the_workspace() {
    on(MOUNTING, |operator| {
        let (disk, code) = (operator.top.join("disk"), operator.home.join("code"));
        write(disk.join("app/file"), "");
        write(disk.join("lib/file"), "lib");
        operator.outside(&format!("ln -s {} ~/code", text(&disk)));
        operator.policy.workspace = Some(disk.join("app"));
        operator.policy.home = Some(operator.top.join("kept"));
        operator
            .variables
            .insert("PWD".into(), text(&code.join("app")));
        operator
            .start()
            .ok("cat ~/code/app/file && test ! -e ~/code/lib");
        operator.policy.read.push(code);
        assert_eq!(operator.start().ok("cat ~/code/lib/file"), "lib");
    });
}

#[test]
fn a_linked_cache_can_be_private() {
    on(CONFINING, |operator| {
        let disk = operator.top.join("disk");
        write(disk.join("pip/http/entry"), SECRET);
        operator.outside(&format!("ln -s {} ~/.cache", text(&disk)));
        operator
            .policy
            .private
            .push(operator.home.join(".cache/pip"));
        let sandbox = operator.start();
        operator.keeps_secret(&sandbox, "cat ~/.cache/pip/http/entry");
    });
}
