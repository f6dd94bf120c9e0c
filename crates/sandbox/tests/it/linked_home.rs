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
