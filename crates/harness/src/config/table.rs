//! Every setting, once. A row here is a builder method, a field of [`Options`], and whatever each front end makes of it.

#![allow(
    rustdoc::broken_intra_doc_links,
    reason = "the comments are help text, where brackets mark what is optional"
)]

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use stockade_acp::permission::{Mode, Rule};
use stockade_agents::Provider;
use stockade_egress::{CustomApi, HostRule};
use stockade_envguard::{EnvSpec, VarName};
use stockade_image::Source;
use stockade_sandbox::{Backend, Network, Rootfs};

use super::setting::Form::{Bool, File, Folder, Path, Switch, Text, Unquoted, Word};
use super::setting::{Setting, Topic, Value};
use super::values::{
    Bound, History, Profile, attempts, broker, count, duration, not_empty, parsed, path, pattern,
    port, rivals, rootfs, rule, size, text,
};
use super::{Config, Task};

/// How a later source of settings changes what those before it said.
trait Layer<T>: IntoIterator<Item = T> {
    const IS_LIST: bool;
    fn put(&mut self, later: T);
}

impl<T> Layer<T> for Option<T> {
    const IS_LIST: bool = false;
    fn put(&mut self, later: T) {
        *self = Some(later);
    }
}

impl<T> Layer<T> for Vec<T> {
    const IS_LIST: bool = true;
    fn put(&mut self, later: T) {
        self.push(later);
    }
}

macro_rules! settings {
    ($($builder:ident {$($topic:ident $heading:literal {$(
        #[doc = $help:literal]
        $field:ident: $kind:ident<$type:ty> = $name:literal, $value_name:literal, $form:expr, $parse:expr;
    )*})*})*) => {
        /// The value of each setting.
        #[derive(Clone, Debug, Default)]
        pub(crate) struct Options { $($($(pub(crate) $field: $kind<$type>,)*)*)* }

        impl Options {
            /// Lays a later source over this one: its single values win, and lists add up.
            pub(crate) fn add(&mut self, later: Self) {
                $($($(later.$field.into_iter().for_each(|value| self.$field.put(value));)*)*)*
            }

            pub(super) fn set(&mut self, name: &str, value: &OsStr) -> Result<(), String> {
                match name {
                    $($($($name => self.$field.put($parse(value)?),)*)*)*
                    _ => return Err("there is no such setting".into()),
                }
                Ok(())
            }
        }

        /// Every setting, in the order in which to list them.
        pub const SETTINGS: &[Setting] = &[$($($(Setting {
            name: $name,
            help: $help.trim_ascii(),
            heading: $heading,
            value_name: $value_name,
            topic: Topic::$topic,
            form: $form,
            is_list: <$kind<$type> as Layer<$type>>::IS_LIST,
            check: |value| $parse(value).map(drop::<$type>),
        },)*)*)*];

        $(impl $builder {$($(
            #[doc = $help]
            pub fn $field(self, value: impl Value) -> Self {
                self.set($name, value)
            }
        )*)*})*
    };
}

settings! {
    Config {
        Invocation "Policy" {
            /// A TOML file whose keys are these settings' names; a later file wins, and what is given directly wins over all
            policy: Vec<PathBuf> = "policy", "FILE", File, path;
            /// Leave out policy.toml in your config folder, and the project's stockade.toml
            no_config: Option<bool> = "no-config", "", Switch, text(parsed);
            /// Write what was really enforced to a file, as JSON
            report: Option<PathBuf> = "report", "FILE", File, path;
        }
        Policy "Policy" {
            /// Start from a set of defaults: `generated-tests` gives a command, or an agent's checks, a pinned image, read-only source, no network and limits
            profile: Option<Profile> = "profile", "NAME", Word(|| vec!["generated-tests"]), text(parsed);
            /// What enforces the policy; `none` confines nothing [default: auto]
            backend: Option<Backend> = "backend", "NAME", Word(|| vec!["auto", "native", "bwrap", "landlock", "none"]), text(parsed);
            /// Let the command build a sandbox of its own, which weakens this one
            nested: Option<bool> = "nested", "BOOL", Bool, text(parsed);
        }
        Policy "Files" {
            /// The folder to work in [default: the enclosing git work tree, else the current folder]
            workspace: Option<PathBuf> = "workspace", "DIR", Folder, path;
            /// One more path that can be read
            read: Vec<PathBuf> = "read", "PATH", Path, path;
            /// One more path that can be written
            write: Vec<PathBuf> = "write", "PATH", Path, path;
            /// A Unix socket of the host that can be connected to
            socket: Vec<PathBuf> = "socket", "PATH", Path, path;
            /// A device, or a folder of them, that can be used
            device: Vec<PathBuf> = "device", "PATH", Path, path;
            /// A program to bring in with its install folders, as if PATH reached it
            tool: Vec<PathBuf> = "tool", "PATH", Path, path;
            /// A folder that stays masked, whatever is granted
            private: Vec<PathBuf> = "private", "DIR", Folder, path;
            /// Workspace paths that can be neither read nor changed
            hide: Vec<String> = "hide", "GLOB", Text, text(pattern);
            /// Workspace paths that can be read but not changed
            protect: Vec<String> = "protect", "GLOB", Text, text(pattern);
            /// An exception to setting `protect` and to the default protections
            unprotect: Vec<String> = "unprotect", "GLOB", Text, text(pattern);
            /// Make the workspace read-only
            read_only: Option<bool> = "read-only", "BOOL", Bool, text(parsed);
            /// Protect the files that make git, an editor or an agent run code [default: true]
            default_protections: Option<bool> = "default-protections", "BOOL", Bool, text(parsed);
            /// Show the toolchains that PATH reaches, and git's identity [default: true]
            toolchains: Option<bool> = "toolchains", "BOOL", Bool, text(parsed);
            /// Show package caches, with writes thrown away [default: true]
            caches: Option<bool> = "caches", "BOOL", Bool, text(parsed);
            /// A folder to keep as the home folder [default: a throwaway one]
            home: Option<PathBuf> = "home", "DIR", Folder, path;
            /// An OCI image to use as the system, with writes thrown away: NAME[:TAG] in a registry, or the ./path of a layout or an archive
            image: Option<Source> = "image", "IMAGE[@DIGEST]", Text, text(parsed);
            /// The most that an image may take when it is unpacked [default: 32G]
            image_size: Option<u64> = "image-size", "SIZE", Text, text(size);
            /// An unpacked image to use as the system; `stockade digest DIR` prints its digest
            rootfs: Option<Rootfs> = "rootfs", "DIR[@DIGEST]", Folder, text(rootfs);
        }
        Policy "Variables and keys" {
            /// Pass a variable, or set one
            env: Vec<EnvSpec> = "env", "NAME[=VALUE]", Unquoted, text(parsed);
            /// Pass a variable, and redact its value from all output
            secret: Vec<VarName> = "secret", "NAME", Unquoted, text(parsed);
            /// Let the command use this provider's API, while its key stays outside
            provider: Option<Provider> = "provider", "NAME", Word(|| Provider::ALL.iter().map(|provider| provider.name()).collect()), text(parsed);
            /// Lend the access token of your login to the provider; the command can read it
            login: Option<bool> = "login", "BOOL", Bool, text(parsed);
            /// The most requests that each broker sends on
            max_requests: Option<u64> = "max-requests", "N", Text, text(count);
            /// The most tokens that the run may spend through the provider's broker
            max_tokens: Option<u64> = "max-tokens", "N", Text, text(count);
            /// A model that the provider's broker allows, with an optional final * [default: any]
            allow_model: Vec<String> = "allow-model", "NAME", Text, text(parsed);
            /// Let the command read beneath URL with the token in the variable NAME, which stays outside; add ,route=METHOD /PATH for more
            broker: Vec<CustomApi> = "broker", "NAME=URL", Unquoted, text(broker);
        }
        Policy "Network" {
            /// The network to be on [default: none]
            network: Option<Network> = "network", "NAME", Word(|| vec!["none", "host"]), text(parsed);
            /// A host to reach over TCP: a name, *.NAME, an address, a set such as @npm, or @public
            allow_host: Vec<HostRule> = "allow-host", "HOST[:PORT]", Unquoted, text(parsed);
            /// A host never to reach, whatever allows it; without a port, on any
            deny_host: Vec<HostRule> = "deny-host", "HOST[:PORT]", Unquoted, text(parsed);
            /// Ask about a host that no rule allows, if there is someone to ask [default: true]
            ask_hosts: Option<bool> = "ask-hosts", "BOOL", Bool, text(parsed);
            /// Make a port of the host's loopback reachable inside
            forward: Vec<u16> = "forward", "PORT", Text, text(port);
            /// Make a port inside reachable on the host's loopback
            publish: Vec<u16> = "publish", "PORT", Text, text(port);
        }
        Policy "Staging" {
            /// Work on a private copy, for `stockade diff` and `stockade apply` [default: true for `agent`]
            staged: Option<bool> = "staged", "BOOL", Bool, text(parsed);
        }
        Policy "Agents" {
            /// The answer when an agent asks to edit or run something [default: ask, which needs a terminal]
            permissions: Option<Mode> = "permissions", "MODE", Word(|| vec!["deny", "ask", "allow-read", "allow-all"]), text(parsed);
            /// An answer by kind and path, such as allow:edit:/src, deny:execute,fetch or ask:*:*.sql
            permission_rule: Vec<Rule> = "permission-rule", "EFFECT:KINDS[:GLOB]", Text, text(rule);
            /// A service that rules on each of an agent's requests, in place of setting `permissions`
            authorizer: Option<String> = "authorizer", "URL", Text, text(parsed);
            /// The variable that holds the authorizer's bearer token; no agent gets it
            authorizer_token: Option<VarName> = "authorizer-token", "NAME", Unquoted, text(parsed);
            /// Let an agent run commands through ACP's terminal methods, in its own sandbox and unasked
            allow_terminal: Option<bool> = "allow-terminal", "BOOL", Bool, text(parsed);
            /// Turn off an agent's own sandbox and approvals; stockade's sandbox stays
            unrestricted_agent: Option<bool> = "unrestricted-agent", "BOOL", Bool, text(parsed);
            /// An agent's model [default: its preset's, else its own]
            model: Option<String> = "model", "NAME", Text, text(not_empty);
        }
        Policy "Limits" {
            /// A deadline, such as 90s or 10m
            timeout: Option<Duration> = "timeout", "TIME", Text, text(duration);
            /// Memory and swap for the whole sandbox, such as 4G, or `unlimited` [default for agents: 3/4 of the machine's]
            memory: Option<Bound> = "memory", "SIZE", Text, text(Bound::size);
            /// Processes and threads at once, or `unlimited` [default for agents: 512 a CPU, and at least 4096]
            pids: Option<Bound> = "pids", "N", Text, text(Bound::count);
            /// How many CPUs' worth of time, such as 2 or 0.5, or `unlimited`
            cpus: Option<Bound<f64>> = "cpus", "N", Text, text(Bound::cpus);
            /// Processor time for each process, such as 30s
            cpu_time: Option<Duration> = "cpu-time", "TIME", Text, text(duration);
            /// The size of any one file that is written
            file_size: Option<u64> = "file-size", "SIZE", Text, text(size);
            /// Open files in each process
            open_files: Option<u64> = "open-files", "N", Text, text(count);
            /// Space in the temporary folders and the throwaway home together, or `unlimited` [default for agents: half the machine's memory]
            scratch: Option<Bound> = "scratch", "SIZE", Text, text(Bound::size);
            /// What a command may write to stdout and stderr together
            output: Option<u64> = "output", "SIZE", Text, text(size);
        }
        Staging "Staging" {
            /// Work in the checkout itself, and sweep it afterwards [default for `run`]
            direct: Option<bool> = "direct", "", Switch, text(parsed);
            /// Ignored folders that start absent, so that they can be removed
            fresh: Vec<String> = "fresh", "GLOB", Text, text(parsed);
            /// Ignored files to put in the copy, such as .env
            include: Vec<String> = "include", "GLOB", Text, text(parsed);
            /// Put only these paths in the copy, with no history
            capsule: Vec<String> = "capsule", "GLOB", Text, text(parsed);
            /// The only paths that may change; a change elsewhere fails the run
            only: Vec<String> = "only", "GLOB", Text, text(pattern);
            /// The git history in the copy; with `head`, no other branch, stash or lost commit can be read [default: all]
            history: Option<History> = "history", "NAME", Word(|| vec!["all", "head"]), text(parsed);
        }
        Receipt "Receipt" {
            /// A name for this run, which its receipt binds
            label: Option<String> = "label", "TEXT", Text, text(parsed);
            /// Sign with this key from `stockade keygen` [default: a local key, made on first use]
            signing_key: Option<PathBuf> = "signing-key", "FILE", File, path;
            /// Sign with a command, which reads the message on stdin and prints its Ed25519 signature
            signing_command: Option<String> = "signing-command", "CMD", Text, text(parsed);
            /// The public key of setting `signing-command`
            signing_public_key: Option<PathBuf> = "signing-public-key", "FILE", File, path;
        }
    }
    Task {
        Task "Task" {
            /// claude, codex, gemini, opencode, hermes, or one from agents.toml in your config folder
            agent: Option<String> = "agent", "NAME", Text, text(parsed);
            /// The command line of any other ACP agent
            adapter: Option<String> = "adapter", "CMD", Text, text(parsed);
            /// How many turns to take at most, each told why the last did not pass [default: 1]
            attempts: Option<u32> = "attempts", "N", Text, text(attempts);
            /// Work on this many copies side by side, and offer the best that passed [default: 1]
            best_of: Option<u32> = "best-of", "N", Text, text(rivals);
        }
        Task "Checks" {
            /// Take back a check of any kind that the work or a file has; the receipt lists it
            drop_check: Vec<String> = "drop-check", "CMD", Text, text(parsed);
            /// A command that must succeed afterwards, in a fresh sandbox with no network; at least one
            check: Vec<String> = "check", "CMD", Text, text(parsed);
            /// A command that must fail on the starting tree and succeed afterwards, three times each
            check_fix: Vec<String> = "check-fix", "CMD", Text, text(parsed);
            /// A command that must succeed on the starting tree and fail afterwards, three times each
            check_regression: Vec<String> = "check-regression", "CMD", Text, text(parsed);
            /// A program that checks may start [default: any]
            check_program: Vec<String> = "check-program", "NAME", Text, text(parsed);
            /// A file or folder that checks see and the agent does not, and where in the workspace they see it
            check_file: Vec<String> = "check-file", "SOURCE[=PATH]", Text, text(parsed);
            /// A port of the host's loopback that checks can reach, and the agent cannot
            check_forward: Vec<u16> = "check-forward", "PORT", Text, text(port);
            /// Pass a variable to checks alone, or set one
            check_env: Vec<EnvSpec> = "check-env", "NAME[=VALUE]", Unquoted, text(parsed);
            /// Pass a variable to checks alone, and redact its value from all output
            check_secret: Vec<VarName> = "check-secret", "NAME", Unquoted, text(parsed);
            /// A JUnit XML file that a check writes, or a folder of them, so that any runner is assessed by test
            check_report: Vec<String> = "check-report", "PATH", Text, text(parsed);
            /// A test, or a file of tests, that may be corrected, skipped or removed
            accept_test: Vec<String> = "accept-test", "NAME", Text, text(parsed);
            /// Run each check once, and believe its exit status without looking at its tests
            by_exit_status: Option<bool> = "by-exit-status", "", Switch, text(parsed);
            /// Paths that the agent must not change, create or delete; with a /, from the workspace's top
            frozen: Vec<String> = "frozen", "GLOB", Text, text(parsed);
            /// More files that decide how the checks run, such as one that a check's script reads
            runner: Vec<String> = "runner", "GLOB", Text, text(parsed);
            /// Let a run pass although it edits what runs the tests
            allow_runner_edits: Option<bool> = "allow-runner-edits", "", Switch, text(parsed);
            /// A command that installs dependencies first, and again if the work changes what it reads; the ignored folders that it makes replace yours
            setup: Vec<String> = "setup", "CMD", Text, text(parsed);
            /// A host that setting `setup` may reach, as for setting `allow-host`; the agent and the checks may not
            setup_host: Vec<HostRule> = "setup-host", "HOST[:PORT]", Text, text(parsed);
            /// The network that setting `setup` is on [default: none]
            setup_network: Option<Network> = "setup-network", "none|host", Text, text(parsed);
        }
        Task "Receipt" {
            /// Save the receipt, the patch, the redacted trace and the checks' logs in this folder
            out: Option<PathBuf> = "out", "DIR", Folder, path;
        }
    }
}
