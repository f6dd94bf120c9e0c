//! The system's trees, and the sandbox's own `/proc`, `/dev` and user.

use super::{
    Plan, Settings, User, proc_covers,
    show::Show,
    view::{Grant, Kind, Rule},
};
use crate::{
    During, Error, Host, Network, Policy, Result, Rootfs,
    files::{read_text, resolve},
    host::DEFAULT_PATH,
};
use std::{env, fs, path::Path};

use stockade_jail::HOSTNAME;

const TREES: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
];

/// Settings that are often links out of `/etc`.
const LINKED_SETTINGS: &[&str] = &[
    "/etc/resolv.conf",
    "/etc/localtime",
    "/etc/ssl/certs",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
];

const CA_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
    "DENO_CERT",
    "NIX_SSL_CERT_FILE",
    "NPM_CONFIG_CAFILE",
    "npm_config_cafile",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

impl Plan {
    pub(super) fn add_system(&mut self, policy: &Policy, host: &Host) -> Result<()> {
        let user = User::current();
        match &policy.rootfs {
            Some(rootfs) => self.add_image(rootfs, host)?,
            None => self.add_host_trees(host, user),
        }
        for path in [
            "/sys/devices/system/cpu",
            "/sys/kernel/mm/transparent_hugepage",
        ] {
            match resolve(Path::new(path)) {
                found if policy.layered().is_some() && found.is_dir() => {
                    self.view.show(&found, Grant::Read, Rule::System)
                }
                found => self.view.offer(&found, Rule::System),
            }
        }
        self.view.insert("/proc", Kind::Proc, Rule::Own);
        if !self.given.proc {
            for (path, kind) in proc_covers()? {
                self.view.insert(path, kind, Rule::RootOnly);
            }
        }
        self.add_devices();
        for path in ["/tmp", "/var/tmp", "/dev/shm"] {
            if policy.layered().is_none() || path == "/dev/shm" {
                self.view.insert(path, Kind::Scratch, Rule::Own);
            }
        }
        self.set_env("TMPDIR", "/tmp");

        let inherited = if policy.network == Network::Host {
            read_text("/etc/hosts")
        } else {
            None
        };
        let hosts = inherited.unwrap_or_else(|| "127.0.0.1 localhost\n::1 localhost".into());
        self.replace_setting("/etc/hosts", format!("{hosts}\n127.0.1.1 {HOSTNAME}\n"));
        if policy.rootfs.is_some() && policy.network == Network::Host {
            self.replace_setting(
                "/etc/resolv.conf",
                read_text("/etc/resolv.conf").unwrap_or_default(),
            );
        }
        if policy.gateway && policy.network == Network::None {
            // A gateway is asked for IPv4 addresses alone, which halves a lookup. Some readers of `resolv.conf` refuse that option.
            // Without mounts the host's search domain stays, so a name is tried as it is first.
            self.set_env("RES_OPTIONS", "ndots:0 no-aaaa");
            if self.given.mounts {
                self.name_own_resolver(policy);
            }
        }
        Ok(())
    }

    /// Where the host has no `resolv.conf`, resolvers ask 127.0.0.1 anyway.
    fn name_own_resolver(&mut self, policy: &Policy) {
        let path = Path::new("/etc/resolv.conf");
        let path = match policy.rootfs {
            Some(_) => Some(path.to_owned()),
            // Bubblewrap cannot mount on a link.
            None => self.resolve_trusted(path).map(|found| found.path),
        };
        if let Some(path) = path {
            self.view
                .insert(path, Kind::file("nameserver 127.0.0.1\n"), Rule::Own);
        }
    }

    fn add_host_trees(&mut self, host: &Host, user: User) {
        for tree in TREES {
            self.view.offer(&resolve(Path::new(tree)), Rule::System);
        }
        let certificates = CA_VARIABLES.iter().filter_map(|name| host.folder(name));
        // `SSL_CERT_DIR` is a list.
        let listed = Vec::from_iter(
            host.folder("SSL_CERT_DIR")
                .into_iter()
                .flat_map(env::split_paths),
        );
        let certificates = certificates.chain(
            listed
                .iter()
                .map(AsRef::as_ref)
                .filter(|it: &&Path| it.is_absolute()),
        );
        for path in LINKED_SETTINGS.iter().map(Path::new).chain(certificates) {
            if let Some(setting) = self
                .resolve_trusted(path)
                .filter(|setting| !setting.is_dir() || !host.holds_home(&setting.path))
            {
                self.view.offer(&setting, Rule::System);
            }
        }
        self.mask_system_credentials(host);
        if user.for_root {
            self.hide_root_only();
        } else {
            // Root could read everything here, so it gets only what PATH reaches.
            self.view.offer(&resolve(Path::new("/opt")), Rule::System);
        }
        if !user.for_root || self.given.settings == Settings::Ownerless {
            self.copy_ssh_settings();
        }
        let path = env::join_paths(host.search_path()).unwrap_or_default();
        self.set_env(
            "PATH",
            if path.is_empty() {
                DEFAULT_PATH.into()
            } else {
                path
            },
        );
    }

    fn add_devices(&mut self) {
        for name in ["null", "zero", "full", "random", "urandom", "tty"] {
            let source = Path::new("/dev").join(name);
            if source.exists() {
                self.view.insert(
                    source.clone(),
                    Kind::host(source, Grant::Device, false),
                    Rule::Own,
                );
            }
        }
        self.view.insert("/dev/pts", Kind::Terminals, Rule::Own);
        let links = [
            ("ptmx", "pts/ptmx"),
            ("fd", "/proc/self/fd"),
            ("stdin", "/proc/self/fd/0"),
            ("stdout", "/proc/self/fd/1"),
            ("stderr", "/proc/self/fd/2"),
        ];
        for (name, target) in links {
            self.view.insert(
                Path::new("/dev").join(name),
                Kind::Link(target.into()),
                Rule::Own,
            );
        }
    }

    /// Puts a file of ours where the system has, or should have, its own.
    pub(super) fn replace_setting(&mut self, path: &str, content: String) {
        self.view.insert(path, Kind::file(content), Rule::Own);
    }

    fn add_image(&mut self, rootfs: &Rootfs, host: &Host) -> Result<()> {
        if let Some(layered) = &rootfs.layered {
            return self.add_layered(rootfs, layered, host);
        }
        let image = self.resolve_named("rootfs", &rootfs.path, host)?.path;
        if self.is_untrusted(&image)
            || self
                .writable
                .iter()
                .any(|folder| folder.starts_with(&image))
        {
            return Err(Error::refused(format!(
                "the image {} overlaps a folder that the sandbox can write; keep it outside the workspace and every setting `write`",
                image.display()
            )));
        }
        if let Some(expected) = &rootfs.digest {
            let actual = Rootfs::new(&image).measure()?;
            if actual != *expected {
                return Err(Error::refused(format!(
                    "the image {} has the digest {actual}, not {expected}; unpack it again, or pin the new digest if you trust the change",
                    image.display()
                )));
            }
            self.rootfs_digest = Some(actual);
        }
        self.spread(&image, Path::new("/"))?;
        for own in ["/proc", "/sys", "/dev", "/tmp"] {
            self.view.insert(own, Kind::Blank, Rule::Own);
        }
        self.set_env("PATH", DEFAULT_PATH);
        Ok(())
    }

    /// Shows each child of an image's folder by itself, so that more can be put beside them.
    fn spread(&mut self, source: &Path, path: &Path) -> Result<()> {
        for entry in fs::read_dir(source)
            .during(format_args!("list the image's {}", source.display()))?
            .flatten()
        {
            let (source, target) = (entry.path(), path.join(entry.file_name()));
            if self.view.has_entry(&target) {
                continue;
            }
            let kind = match source.read_link() {
                Ok(link) => Kind::Link(link),
                Err(_) => Kind::Host {
                    dir: source.is_dir(),
                    source,
                    grant: Grant::Read,
                },
            };
            self.view.insert(target, kind, Rule::Image);
        }
        Ok(())
    }

    /// An image has no reason to have a mount point for the workspace, so make room for each entry
    /// that lacks one.
    pub(super) fn make_room_in_image(&mut self) -> Result<()> {
        loop {
            let crowded = self.view.iter().find_map(|(path, _)| {
                let (top, entry) = self.view.governing(path.parent()?)?;
                if entry.rule == Rule::Image && matches!(entry.kind, Kind::Link(_)) {
                    return Some((top.to_owned(), None));
                }
                let source = self
                    .view
                    .source(top)
                    .filter(|_| entry.rule == Rule::Image)?;
                let wanted = super::view::rebase(path, top, &source);
                let there = resolve(&wanted);
                (there.found.is_none() || there.path != wanted)
                    .then(|| (top.to_owned(), Some(source)))
            });
            let Some((top, source)) = crowded else {
                return Ok(());
            };
            self.view.insert(&top, Kind::Blank, Rule::Image);
            if let Some(source) = source {
                self.spread(&source, &top)?;
            }
        }
    }
}
