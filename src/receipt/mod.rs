//! The signing flags, and the writing of a run's receipt.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use stockade_envguard::Redactor;
use stockade_harness::{SigningCommand, exposed_by, refuse_visible_key};
use stockade_sandbox::{Backend, Policy};
use stockade_verdict::receipt::{Exposed, PublicKey, Receipt, Run, Signer, SigningKey, probe};
use stockade_verdict::{Sealed, Unsealed};

use crate::policy::Settings;
use crate::print;

/// The local key's name in the state folder.
const LOCAL_KEY: &str = "signing-key";

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Receipt")]
#[group(id = "receipt-flags")]
pub(crate) struct Flags {
    /// A name for this run, which its receipt binds
    #[arg(long, value_name = "TEXT")]
    pub(crate) label: Option<String>,
    /// Sign with this key from `stockade keygen` [default: a local key, made on first use]
    #[arg(long, value_name = "FILE", conflicts_with = "signing_command")]
    pub(crate) signing_key: Option<PathBuf>,
    /// Sign with a command, which reads the message on stdin and prints its Ed25519 signature
    #[arg(long, value_name = "CMD", requires = "signing_public_key")]
    pub(crate) signing_command: Option<String>,
    /// The public key of --signing-command
    #[arg(long, value_name = "FILE", requires = "signing_command")]
    pub(crate) signing_public_key: Option<PathBuf>,
}

/// A signer that was chosen, and found to be out of the agent's reach, before anything ran.
pub(crate) struct Signing {
    signer: Box<dyn Signer + Send + Sync>,
    label: Option<String>,
    /// The file to give `stockade verify --key`, if there is one.
    public_key: Option<PathBuf>,
    unconfined: bool,
}

impl Signing {
    /// `policy` is the widest that the run uses: the agent's.
    pub(crate) fn prepare(flags: &Flags, settings: &Settings, policy: &Policy) -> Result<Self> {
        let state = settings
            .host
            .state_dir()
            .context("there is no state folder; set HOME or STOCKADE_HOME")?;
        let (exposed, host) = (exposed_by(policy), &settings.host);
        let unconfined = policy.backend == Backend::DangerouslyUnconfined;
        // A flag wins over a policy file.
        let named = settings
            .keys
            .signing_key
            .as_ref()
            .filter(|_| flags.signing_command.is_none());
        let signing_key = flags.signing_key.as_ref().or(named);
        if unconfined && (signing_key.is_some() || flags.signing_command.is_some()) {
            print::warning("with --backend none the agent can use your signer too");
        }

        let (signer, public_key): (Box<dyn Signer + Send + Sync>, _) = match (
            signing_key,
            &flags.signing_command,
            &flags.signing_public_key,
        ) {
            (Some(path), ..) => {
                let key = SigningKey::read(path, &exposed).context("cannot use --signing-key")?;
                // A key that came through a pipe is at no path.
                if path.is_file() {
                    refuse_visible_key(path, policy, host)?;
                }
                (Box::new(key), SigningKey::public_path(path))
            }
            (None, Some(line), Some(public)) => {
                let key = PublicKey::read(public).context("cannot use --signing-public-key")?;
                let command = SigningCommand::new(line, key, host, &exposed)
                    .context("cannot use --signing-command")?;
                (Box::new(command), public.clone())
            }
            _ => {
                // A grant that holds the state folder masks it, so only the sandbox's own view decides.
                let path = state.join(LOCAL_KEY);
                let key = SigningKey::read_or_generate(&path, &Exposed::new(&policy.workspace))
                    .context("cannot use the local signing key; set STOCKADE_HOME to a folder outside the workspace")?;
                refuse_visible_key(&path, policy, host)?;
                (Box::new(key), SigningKey::public_path(path))
            }
        };
        Ok(Self {
            signer,
            label: flags.label.clone(),
            public_key: Some(public_key).filter(|path| path.is_file()),
            unconfined,
        })
    }

    /// Signs a fixed text, so that a broken signer costs no run.
    pub(crate) fn probe(&self) -> Result<()> {
        probe(&*self.signer).context("cannot sign, so nothing was started")
    }

    /// The command that verifies a receipt, and compares it with `tree`.
    pub(crate) fn verify_command(&self, receipt: &Path, tree: Option<&Path>) -> Option<String> {
        let key = self.public_key.as_deref().unwrap_or("PUBLIC-KEY".as_ref());
        let mut words = vec![
            "stockade",
            "verify",
            receipt.to_str()?,
            "--key",
            key.to_str()?,
        ];
        if self.unconfined {
            words.extend(["--require-backend", "none"]);
        }
        // `verify` takes no key from the tree that it compares.
        if let Some(tree) = tree
            .filter(|tree| Exposed::new([tree]).refuse(key).is_ok() || self.public_key.is_none())
        {
            words.extend(["--tree", tree.to_str()?]);
        }
        shlex::try_join(words).ok()
    }

    /// Redacts and signs a run's receipt, and puts it at `path`, whole or not at all. A link that is
    /// there is replaced, not followed. This fills in `run.harness`, and `run.label` from `--label`.
    pub(crate) fn write(
        &self,
        path: &Path,
        mut run: Run,
        closed: &Result<Sealed, Unsealed>,
        redactor: &Redactor,
    ) -> Result<()> {
        run.label = self.label.clone().or(run.label);
        run.harness = Some(format!("stockade {}", env!("CARGO_PKG_VERSION")));
        let receipt = Receipt::new(run, closed)?.redact(|text| redactor.redact_str(text))?;
        let envelope = receipt
            .sign(&*self.signer)
            .context("cannot sign the receipt")?;
        let folder = path.parent().unwrap_or(path);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let written = made
            .and_then(|()| tempfile::NamedTempFile::new_in(folder))
            .and_then(|mut draft| {
                draft.write_all(envelope.as_bytes())?;
                draft.as_file().sync_all()?;
                draft.persist(path).map(drop).map_err(|failed| failed.error)
            });
        written.with_context(|| format!("cannot write the receipt {}", path.display()))
    }
}

/// The sandbox's policy, and beside it the flags that a sandbox knows nothing of.
pub(crate) fn policy(settings: &Settings, staged: bool) -> Value {
    let (policy, keys) = (&settings.sandbox, &settings.keys);
    // JSON has no place for a path that is not UTF-8.
    let mut asked =
        serde_json::to_value(policy).unwrap_or_else(|_| json!({"sandbox": format!("{policy:?}")}));
    let names = |items: &mut dyn Iterator<Item = String>| Value::from_iter(items);
    let rest = [
        ("staged", json!(staged)),
        (
            "allow-host",
            names(&mut keys.allow_host.iter().map(ToString::to_string)),
        ),
        (
            "env",
            names(&mut keys.env.iter().map(|variable| variable.name().to_owned())),
        ),
        ("secret", json!(keys.secret)),
        ("login", json!(keys.login == Some(true))),
        ("permissions", json!(keys.permissions)),
        ("permission-rule", json!(keys.permission_rule)),
        ("authorizer", json!(keys.authorizer.is_some())),
        ("allow-terminal", json!(keys.allow_terminal == Some(true))),
        (
            "unrestricted-agent",
            json!(keys.unrestricted_agent == Some(true)),
        ),
    ];
    rest.into_iter().for_each(|(key, value)| asked[key] = value);
    asked
}
