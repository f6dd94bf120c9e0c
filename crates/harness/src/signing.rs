//! Choosing a signer, and the writing of a run's receipt.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::{SigningCommand, exposed_by, refuse_visible_key};
use serde_json::{Value, json};
use stockade_envguard::Redactor;
use stockade_sandbox::{Backend, Policy};
use stockade_verdict::receipt::{Exposed, PublicKey, Receipt, Run, Signer, SigningKey, probe};
use stockade_verdict::{Sealed, Unsealed};

use crate::error::{Context, Result, misuse};
use crate::settings::Settings;

/// The local key's name in the state folder.
const LOCAL_KEY: &str = "signing-key";

/// What a verifier needs to know of a receipt that was just signed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verification {
    /// The receipt's file.
    pub receipt: PathBuf,
    /// The file of the signer's public key, if there is one.
    pub public_key: Option<PathBuf>,
    /// The checkout that the receipt matches, once the work has been applied.
    pub tree: Option<PathBuf>,
    /// The run was not confined, which a verifier must accept by name.
    pub unconfined: bool,
}

/// A signer that was chosen, and found to be out of the agent's reach, before anything ran.
pub(crate) struct Signing {
    signer: Box<dyn Signer + Send + Sync>,
    label: Option<String>,
    /// The file of its public key, if there is one.
    public_key: Option<PathBuf>,
    unconfined: bool,
}

impl Signing {
    /// `policy` is the widest that the run uses: the agent's.
    pub(crate) fn prepare(settings: &Settings, policy: &Policy) -> Result<Self> {
        let state = settings
            .scope
            .host
            .state_dir()
            .context("there is no state folder; set HOME or STOCKADE_HOME")?;
        let (exposed, host) = (exposed_by(policy), &settings.scope.host);
        let unconfined = policy.backend == Backend::DangerouslyUnconfined;
        // A command can only be given directly, and so wins over a policy file's key.
        let given = &settings.options;
        let signing_key = given
            .signing_key
            .as_ref()
            .filter(|_| given.signing_command.is_none());
        if given.signing_command.is_some() != given.signing_public_key.is_some() {
            misuse!(
                "setting `signing-command` and setting `signing-public-key` go together; give both"
            );
        }
        if unconfined && (signing_key.is_some() || given.signing_command.is_some()) {
            settings
                .scope
                .warning("with setting `backend = none` the agent can use your signer too");
        }

        let (signer, public_key): (Box<dyn Signer + Send + Sync>, _) = match (
            signing_key,
            &given.signing_command,
            &given.signing_public_key,
        ) {
            (Some(path), ..) => {
                let key =
                    SigningKey::read(path, &exposed).context("cannot use setting `signing-key`")?;
                // A key that came through a pipe is at no path.
                if path.is_file() {
                    refuse_visible_key(path, policy, host)?;
                }
                (Box::new(key), SigningKey::public_path(path))
            }
            (None, Some(line), Some(public)) => {
                let key =
                    PublicKey::read(public).context("cannot use setting `signing-public-key`")?;
                let command = SigningCommand::new(line, key, host, &exposed)
                    .context("cannot use setting `signing-command`")?;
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
            label: given.label.clone(),
            public_key: Some(public_key).filter(|path| path.is_file()),
            unconfined,
        })
    }

    /// Signs a fixed text, so that a broken signer costs no run.
    pub(crate) fn probe(&self) -> Result<()> {
        probe(&*self.signer).context("cannot sign, so nothing was started")
    }

    /// What it takes to verify this receipt, and to compare it with `tree`.
    pub(crate) fn verifier(&self, receipt: &Path, tree: Option<&Path>) -> Verification {
        // A verifier takes no key from the tree that it compares.
        let is_apart = |tree: &&Path| {
            self.public_key
                .iter()
                .all(|key| Exposed::new([tree]).refuse(key).is_ok())
        };
        Verification {
            receipt: receipt.to_owned(),
            public_key: self.public_key.clone(),
            tree: tree.filter(is_apart).map(Path::to_owned),
            unconfined: self.unconfined,
        }
    }

    /// Redacts and signs a run's receipt, and puts it at `path`, whole or not at all. A link that is
    /// there is replaced, not followed. This fills in `run.harness`, and `run.label` from the setting `label`.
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

/// The sandbox's policy, and beside it the settings that a sandbox knows nothing of.
pub(crate) fn policy(settings: &Settings, staged: bool) -> Value {
    let (policy, keys) = (&settings.sandbox, &settings.options);
    // JSON has no place for a path that is not UTF-8.
    let mut asked =
        serde_json::to_value(policy).unwrap_or_else(|_| json!({"sandbox": format!("{policy:?}")}));
    let names = |items: &mut dyn Iterator<Item = String>| Value::from_iter(items);
    let rest = [
        ("staged", json!(staged)),
        (
            "image",
            json!(
                settings
                    .image
                    .as_ref()
                    .map(|image| image.source.to_string())
            ),
        ),
        ("profile", json!(keys.profile.map(|_| "generated-tests"))),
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
    if !keys.deny_host.is_empty() {
        asked["deny-host"] = json!(keys.deny_host);
    }
    asked
}
