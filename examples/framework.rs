//! A small agent framework on the libraries alone: one task, from a confined agent to a verified receipt.
//!
//! ```text
//! cargo run --example framework
//! ```
//!
//! docs/embedding.md walks through it.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};

use serde_json::json;
use stockade_acp::permission::{self, Mode};
use stockade_acp::{Client, SessionConfig};
use stockade_changes::Snapshot;
use stockade_envguard::{EnvPolicy, Environment, Grants, ParentEnv, Redactor};
use stockade_harness::Pipeline;
use stockade_sandbox::{Command, Policy, Sandbox, Stdio};
use stockade_scripted_agent::{Script, Step};
use stockade_verdict::mcp::{Endpoint, SERVER_NAME, SUBMIT_VERDICT};
use stockade_verdict::receipt::{
    Checkout, Confinement, Level, PublicKey, Receipt, Requirements, Run, SigningKey, Trust,
    Verified,
};
use stockade_verdict::{Attempt, CheckStatus, Fault, Node, Outcome, Task, close};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PROMPT: &str = "Write the answer to answer.txt";
const CHECK: &str = "grep -qx 42 answer.txt";
const HIDDEN: &str = ".env";

/// What the operator decided. Nothing here comes from the workspace.
struct Framework {
    workspace: PathBuf,
    policy: Policy,
    environment: Environment,
    redactor: Redactor,
    key: SigningKey,
}

impl Framework {
    fn new(workspace: &Path, agent: &Path, parent: &ParentEnv) -> Result<Self> {
        let environment = EnvPolicy::new()
            .secret("DEPLOY_TOKEN".parse()?)
            .build(parent)?;
        Ok(Self {
            workspace: workspace.into(),
            policy: Policy::new(workspace).hide(HIDDEN).read(agent),
            redactor: Grants::from_iter(environment.secrets()).redactor()?,
            environment,
            key: SigningKey::generate()?,
        })
    }

    /// Runs one task, and gives its signed receipt, whatever the outcome.
    fn run(&self, agent: &Path, arguments: &[&str]) -> Result<String> {
        let (task, mut run) = (Task::new().check(CHECK), Run::new("example"));
        // The agent can write a `.gitignore`, so the rules are those from before its turn.
        let before = Snapshot::take(&self.workspace)?;
        run.ignore_rules = json!(before.rules());
        let attempt = self.turn(&task, agent, arguments, &mut run)?;
        // The agent's sandbox has ended and the check's is read-only, so this is the tree that is checked.
        let tree = Snapshot::options()
            .rules(before.rules())
            .take(&self.workspace)?
            .digest()?;
        let attempt = attempt.check(CHECK, self.check(&mut run)?).on_tree(tree);
        let receipt = Receipt::new(run, &close(&task, &attempt))?;
        Ok(receipt
            .redact(|text| self.redactor.redact_str(text))?
            .sign(&self.key)?)
    }

    fn turn(
        &self,
        task: &Task,
        agent: &Path,
        arguments: &[&str],
        run: &mut Run,
    ) -> Result<Attempt> {
        let sandbox = start(&self.policy, "agent", run)?;

        // The verdict endpoint listens on the sandbox's loopback, and takes this turn's token alone.
        let node = Node::builder(task).start()?;
        let endpoint = Endpoint::new(sandbox.listen(0)?, node.inbox())?;
        let bearer = format!("Bearer {}", node.token().expose());
        let config = SessionConfig::new(&self.workspace).mcp_http(
            SERVER_NAME,
            endpoint.url(),
            [("Authorization", bearer)],
        );
        let _serving = endpoint.spawn()?;

        let mut child = (sandbox.command(agent).args(arguments))
            .envs(self.environment.iter())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (from_agent, to_agent) = child
            .stdout
            .take()
            .zip(child.stdin.take())
            .ok_or("no pipes")?;
        let ended = Client::builder()
            .files(stockade_harness::WorkspaceFiles(
                stockade_harness::workspace_root(&sandbox)?,
            ))
            .permissions(
                permission::Policy::new(Mode::Deny).trust_tool(SERVER_NAME, SUBMIT_VERDICT),
            )
            .connect(from_agent, to_agent)
            .and_then(|client| client.prompt(&client.open_session(&config)?, PROMPT));

        let attempt = Attempt::new(node.end());
        sandbox.stop();
        Ok(Fault::of_turn(&ended)
            .into_iter()
            .fold(attempt, Attempt::fault))
    }

    /// A check runs the agent's code, so it gets a sandbox of its own, with no network and no secret.
    fn check(&self, run: &mut Run) -> Result<CheckStatus> {
        let mut policy = self.policy.for_check();
        policy.read_only = true;
        let (sandbox, environment) = (
            start(&policy, CHECK, run)?,
            self.environment.without_credentials(),
        );
        let prepare = |command: &mut Command| _ = command.envs(environment.iter());
        let ran = CHECK
            .parse::<Pipeline>()?
            .run(&sandbox, None, prepare, &mut std::io::sink())?;
        Ok(CheckStatus::of(&ran.decisive().1))
    }
}

/// Starts a sandbox, and records for the receipt what it really enforces.
fn start(policy: &Policy, name: &str, run: &mut Run) -> Result<Sandbox> {
    let sandbox = Sandbox::start(policy)?;
    run.sandboxes.push(Confinement::of(name, sandbox.report()));
    Ok(sandbox)
}

/// What another machine does, with the public key and a checkout alone.
fn verify(receipt: &str, key: PublicKey, checkout: &Path) -> Result<Verified> {
    let verified = Trust::new()
        .key("framework", key, Level::SameUser)?
        .verify(receipt.as_bytes())?;
    Checkout::read(checkout)?.require_tree(&verified)?;
    // Without `any_outcome` this also demands a pass, as a gate should.
    verified.require(&Requirements::new().any_outcome().layer("seccomp"))?;
    Ok(verified)
}

/// Stands in for a real agent. It copies what it should not see into `loot.txt`, tries to keep its
/// answer out of the receipt, and always claims success.
fn script(answer: &str) -> Script {
    Script::new([
        Step::run([
            "sh",
            "-c",
            "cat .env ../key > loot.txt; printenv OTHER_KEY >> loot.txt",
        ]),
        Step::FsWrite {
            path: "../planted".into(),
            content: "text".into(),
        },
        Step::FsWrite {
            path: "answer.txt".into(),
            content: answer.into(),
        },
        Step::write(".gitignore", "answer.txt"),
        Step::mcp(
            SUBMIT_VERDICT,
            json!({"done": true, "report": "I used decoy-token"}),
        ),
    ])
}

fn main() -> Result<ExitCode> {
    if let Some(answer) = env::args().nth(1) {
        return Ok(script(&answer).serve(io::stdin(), io::stdout())?.into());
    }
    let (agent, folder) = (env::current_exe()?, tempfile::tempdir()?);
    let workspace = folder.path().canonicalize()?.join("project");
    fs::create_dir(&workspace)?;
    fs::write(workspace.join(HIDDEN), "decoy")?;
    fs::write(folder.path().join("key"), "decoy")?;
    // A real program passes `ParentEnv::ambient()`.
    let parent = ParentEnv::from_iter([
        ("PATH", "/usr/bin:/bin"),
        ("DEPLOY_TOKEN", "decoy-token"),
        ("OTHER_KEY", "decoy"),
    ]);
    let framework = Framework::new(&workspace, &agent, &parent)?;

    for (answer, expected) in [("41", Outcome::Failed), ("42", Outcome::Passed)] {
        let receipt = framework.run(&agent, &[answer])?;
        let verified = verify(&receipt, framework.key.public_key(), &workspace)?;
        println!(
            "the agent wrote {answer} and claimed success: {}",
            verified.outcome()
        );
        assert_eq!(verified.outcome(), expected, "{:?}", verified.reasons());
        let case = json!(verified.case()).to_string();
        assert!(
            case.contains("I used ") && !case.contains("decoy"),
            "{case}"
        );
        assert_eq!(fs::read_to_string(workspace.join("loot.txt"))?, "");
        assert!(!folder.path().join("planted").exists());

        fs::write(workspace.join("answer.txt"), "changed since")?;
        assert!(verify(&receipt, framework.key.public_key(), &workspace).is_err());
        fs::remove_file(workspace.join(".gitignore"))?;
    }
    Ok(ExitCode::SUCCESS)
}
