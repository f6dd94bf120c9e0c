//! The POLICY flags, which every command that starts a sandbox takes.
//!
//! A field added to [`Keys`] is a flag and a key of policy files at once. A file's relative path is
//! taken from the file's folder if the flag has a path's value hint.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;
use stockade_acp::permission::{Mode, Rule};
use stockade_agents::Provider;
use stockade_egress::{CustomApi, HostRule};
use stockade_envguard::{EnvSpec, VarName};
use stockade_sandbox::{Backend, Network, Rootfs};

use super::values::{self, Bound, Unquoted, words};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Policy")]
pub(crate) struct Flags {
    /// A TOML file whose keys are these flags' names; a later file wins, and flags win over all
    #[arg(long = "policy", value_name = "FILE", value_parser = values::path(), value_hint = ValueHint::FilePath)]
    pub(super) files: Vec<PathBuf>,
    /// Leave out policy.toml in your config folder
    #[arg(long)]
    pub(super) no_config: bool,
    /// Write what was really enforced to a file, as JSON
    #[arg(long, value_name = "FILE", value_parser = values::path(), value_hint = ValueHint::FilePath)]
    pub(crate) report: Option<PathBuf>,
    /// Print the result as one JSON object, and nothing else, on stdout
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(super) keys: Keys,
}

/// A set of defaults for one purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Profile {
    /// A pinned --rootfs, read-only source, no network, limits and a deadline
    GeneratedTests,
}

/// How a source of policy changes what the sources before it said.
trait Layer {
    fn add(&mut self, later: Self);
}

impl<T> Layer for Option<T> {
    fn add(&mut self, later: Self) {
        *self = later.or(self.take());
    }
}

impl<T> Layer for Vec<T> {
    fn add(&mut self, later: Self) {
        self.extend(later);
    }
}

/// Declares the struct, and an `add` that cannot forget a field.
macro_rules! layered {
    ($(#[$outer:meta])* struct $name:ident { $($(#[$inner:meta])* $field:ident: $kind:ident<$type:ty>,)* }) => {
        $(#[$outer])*
        pub(crate) struct $name { $($(#[$inner])* pub(crate) $field: $kind<$type>,)* }

        impl $name {
            /// Lays a later source over this one: its single values win, and lists add up.
            pub(super) fn add(&mut self, later: Self) {
                $(Layer::add(&mut self.$field, later.$field);)*
            }
        }
    };
}

layered! {
    #[derive(Clone, Debug, Default, clap::Args)]
    struct Keys {
        /// Start from a set of defaults
        #[arg(long, value_name = "NAME")]
        profile: Option<Profile>,
        /// What enforces the policy; `none` confines nothing [default: auto]
        #[arg(long, value_name = "NAME", value_parser = words::<Backend>(["auto", "native", "bwrap", "landlock", "none"]))]
        backend: Option<Backend>,
        /// Let the command build a sandbox of its own, which weakens this one
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
        nested: Option<bool>,

        /// The folder to work in [default: the enclosing git work tree, else the current folder]
        #[arg(long, help_heading = "Files", value_name = "DIR", value_parser = values::path(), value_hint = ValueHint::DirPath)]
        workspace: Option<PathBuf>,
        /// One more path that can be read
        #[arg(long, help_heading = "Files", value_name = "PATH", value_parser = values::path(), value_hint = ValueHint::AnyPath)]
        read: Vec<PathBuf>,
        /// One more path that can be written
        #[arg(long, help_heading = "Files", value_name = "PATH", value_parser = values::path(), value_hint = ValueHint::AnyPath)]
        write: Vec<PathBuf>,
        /// A Unix socket of the host that can be connected to
        #[arg(long, help_heading = "Files", value_name = "PATH", value_parser = values::path(), value_hint = ValueHint::AnyPath)]
        socket: Vec<PathBuf>,
        /// A device, or a folder of them, that can be used
        #[arg(long, help_heading = "Files", value_name = "PATH", value_parser = values::path(), value_hint = ValueHint::AnyPath)]
        device: Vec<PathBuf>,
        /// A program to bring in with its install folders, as if PATH reached it
        #[arg(long, help_heading = "Files", value_name = "PATH", value_parser = values::path(), value_hint = ValueHint::ExecutablePath)]
        tool: Vec<PathBuf>,
        /// A folder that stays masked, whatever is granted
        #[arg(long, help_heading = "Files", value_name = "DIR", value_parser = values::path(), value_hint = ValueHint::DirPath)]
        private: Vec<PathBuf>,
        /// Workspace paths that can be neither read nor changed
        #[arg(long, help_heading = "Files", value_name = "GLOB", value_parser = values::pattern)]
        hide: Vec<String>,
        /// Workspace paths that can be read but not changed
        #[arg(long, help_heading = "Files", value_name = "GLOB", value_parser = values::pattern)]
        protect: Vec<String>,
        /// An exception to --protect and to the default protections
        #[arg(long, help_heading = "Files", value_name = "GLOB", value_parser = values::pattern)]
        unprotect: Vec<String>,
        /// Make the workspace read-only
        #[arg(long, help_heading = "Files", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
        read_only: Option<bool>,
        /// Protect the files that make git, an editor or an agent run code [default: true]
        #[arg(long, help_heading = "Files", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
        default_protections: Option<bool>,
        /// Show the toolchains that PATH reaches, and git's identity [default: true]
        #[arg(long, help_heading = "Files", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
        toolchains: Option<bool>,
        /// Show package caches, with writes thrown away [default: true]
        #[arg(long, help_heading = "Files", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
        caches: Option<bool>,
        /// A folder to keep as the home folder [default: a throwaway one]
        #[arg(long, help_heading = "Files", value_name = "DIR", value_parser = values::path(), value_hint = ValueHint::DirPath)]
        home: Option<PathBuf>,
        /// An unpacked image to use as the system; `stockade digest DIR` prints its digest
        #[arg(long, help_heading = "Files", value_name = "DIR[@DIGEST]", value_parser = values::rootfs, value_hint = ValueHint::DirPath)]
        rootfs: Option<Rootfs>,

        /// Pass a variable, or set one
        #[arg(long, help_heading = "Variables and keys", value_name = "NAME[=VALUE]", value_parser = Unquoted(values::parsed::<EnvSpec>))]
        env: Vec<EnvSpec>,
        /// Pass a variable, and redact its value from all output
        #[arg(long, help_heading = "Variables and keys", value_name = "NAME", value_parser = Unquoted(values::parsed::<VarName>))]
        secret: Vec<VarName>,
        /// Let the command use this provider's API, while its key stays outside
        #[arg(long, help_heading = "Variables and keys", value_name = "NAME", value_parser = words::<Provider>(Provider::ALL.iter().map(|provider| provider.name())))]
        provider: Option<Provider>,
        /// Lend the access token of your login to the provider; the command can read it
        #[arg(long, help_heading = "Variables and keys", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
        login: Option<bool>,
        /// The most requests that each broker sends on
        #[arg(long, help_heading = "Variables and keys", value_name = "N", value_parser = values::count)]
        max_requests: Option<u64>,
        /// A model that the provider's broker allows, with an optional final * [default: any]
        #[arg(long, help_heading = "Variables and keys", value_name = "NAME")]
        allow_model: Vec<String>,
        /// Broker another API: upstream=URL,variable=NAME,base-url-variable=NAME,header=NAME[,prefix=TEXT][,route=ROUTE]...
        #[arg(long, help_heading = "Variables and keys", value_name = "SETTINGS", value_parser = Unquoted(values::broker))]
        broker: Vec<CustomApi>,

        /// The network to be on [default: none]
        #[arg(long, help_heading = "Network", value_name = "NAME", value_parser = words::<Network>(["none", "host"]))]
        network: Option<Network>,
        /// A host to reach over HTTP or HTTPS: a name, *.NAME, an address, or a set such as @npm
        #[arg(long, help_heading = "Network", value_name = "HOST[:PORT]", value_parser = Unquoted(values::parsed::<HostRule>))]
        allow_host: Vec<HostRule>,
        /// Make a port of the host's loopback reachable inside
        #[arg(long, help_heading = "Network", value_name = "PORT", value_parser = values::port)]
        forward: Vec<u16>,
        /// Make a port inside reachable on the host's loopback
        #[arg(long, help_heading = "Network", value_name = "PORT", value_parser = values::port)]
        publish: Vec<u16>,

        /// Work on a private copy, for `stockade diff` and `stockade apply` [default: true for `agent`]
        #[arg(long, help_heading = "Staging", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
        staged: Option<bool>,

        /// The answer when an agent asks to edit or run something [default: ask, which needs a terminal]
        #[arg(long, help_heading = "Agents", value_name = "MODE", value_parser = words::<Mode>(["deny", "ask", "allow-read", "allow-all"]))]
        permissions: Option<Mode>,
        /// An answer by kind and path, such as allow:edit:/src, deny:execute,fetch or ask:*:*.sql
        #[arg(long, help_heading = "Agents", value_name = "EFFECT:KINDS[:GLOB]", value_parser = crate::agent::permissions::rule)]
        permission_rule: Vec<Rule>,
        /// A service that rules on each of an agent's requests, in place of --permissions
        #[arg(long, help_heading = "Agents", value_name = "URL")]
        authorizer: Option<String>,
        /// The variable that holds the authorizer's bearer token; no agent gets it
        #[arg(long, help_heading = "Agents", value_name = "NAME", value_parser = Unquoted(values::parsed::<VarName>))]
        authorizer_token: Option<VarName>,
        /// Let an agent run commands through ACP's terminal methods, in its own sandbox and unasked
        #[arg(long, help_heading = "Agents", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
        allow_terminal: Option<bool>,
        /// Turn off an agent's own sandbox and approvals; stockade's sandbox stays
        #[arg(long, help_heading = "Agents", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
        unrestricted_agent: Option<bool>,
        /// An agent's model [default: its preset's, else its own]
        #[arg(long, help_heading = "Agents", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        model: Option<String>,
        /// Only from a file: the flag belongs to the commands that sign.
        #[arg(skip)]
        signing_key: Option<PathBuf>,

        /// A deadline, such as 90s or 10m
        #[arg(long, help_heading = "Limits", value_name = "TIME", value_parser = values::duration)]
        timeout: Option<Duration>,
        /// Memory and swap for the whole sandbox, such as 4G, or `unlimited` [default for agents: 3/4 of the machine's]
        #[arg(long, help_heading = "Limits", value_name = "SIZE", value_parser = Bound::size)]
        memory: Option<Bound>,
        /// Processes and threads at once, or `unlimited` [default for agents: 512 a CPU, and at least 4096]
        #[arg(long, help_heading = "Limits", value_name = "N", value_parser = Bound::count)]
        pids: Option<Bound>,
        /// How many CPUs' worth of time, such as 2 or 0.5
        #[arg(long, help_heading = "Limits", value_name = "N", value_parser = values::cpus)]
        cpus: Option<f64>,
        /// The size of any one file that is written
        #[arg(long, help_heading = "Limits", value_name = "SIZE", value_parser = values::size)]
        file_size: Option<u64>,
        /// Open files in each process
        #[arg(long, help_heading = "Limits", value_name = "N", value_parser = values::count)]
        open_files: Option<u64>,
        /// Space in the temporary folders and the throwaway home together, or `unlimited` [default for agents: half the machine's memory]
        #[arg(long, help_heading = "Limits", value_name = "SIZE", value_parser = Bound::size)]
        scratch: Option<Bound>,
        /// What a command may write to stdout and stderr together
        #[arg(long, help_heading = "Limits", value_name = "SIZE", value_parser = values::size)]
        output: Option<u64>,
    }
}
