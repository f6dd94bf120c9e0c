//! Git inside a sandbox or a stage, and what is protected from it, beside the host's own git.

mod filters;
mod guards;
mod history;
mod ignored;
mod index;
mod layouts;
mod secrets;

use std::process::Command;

use crate::support::{Finish, Finished, Project};

/// A repository with one commit, beneath the home folder of an operator who has a git config.
struct Checkout {
    project: Project,
    variables: Vec<(&'static str, String)>,
}

impl Checkout {
    fn new() -> Self {
        let mut project = Project::new();
        project.workspace = project.home.join("app");
        project.write("README", "first\n");
        project.write(
            "../.gitconfig",
            "[user]\nname = Decoy\nemail = decoy@example.invalid\n",
        );
        let variables = vec![(
            "GIT_CONFIG_SYSTEM",
            project.home.join("system").display().to_string(),
        )];
        let checkout = Self { project, variables };
        checkout.outside("git init -q -b main . && git add . && git commit -qm first");
        checkout
    }

    fn after(script: &str) -> Self {
        let checkout = Self::new();
        checkout.outside(script);
        checkout
    }

    fn stockade(&self, subcommand: &str) -> Command {
        let mut command = self.project.stockade(subcommand);
        command.envs(self.variables.clone());
        command
    }

    /// Runs a script on the host, as the operator.
    #[track_caller]
    fn outside(&self, script: &str) -> String {
        let like = self.stockade("");
        let variables = like
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(&self.project.workspace)
            .env_clear()
            .envs(variables);
        shell.exits(0).stdout
    }

    #[track_caller]
    fn run(&self, flags: &[&str], script: &str) -> Finished {
        self.stockade("run")
            .args(flags)
            .args(["--", "sh", "-ec", script])
            .exits(0)
    }

    #[track_caller]
    fn direct(&self, script: &str) -> Finished {
        self.run(&[], script)
    }

    #[track_caller]
    fn staged(&self, script: &str) -> Finished {
        self.run(&["--staged"], script)
    }

    #[track_caller]
    fn apply(&self) -> Finished {
        self.stockade("apply").exits(0)
    }

    fn read(&self, path: &str) -> Option<String> {
        self.project.read(path)
    }
}
