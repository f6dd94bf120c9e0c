//! Settings for a project, guessed from its manifests.

use std::path::Path;

use stockade_confine::Root;

use crate::error::Result;

/// A manifest is read only for a hint, and may be a stranger's.
const MAX_MANIFEST: u64 = 1 << 20;

/// How a project seems to be tested. It holds only fixed commands, and none of the manifests' text.
#[derive(Debug, Default)]
pub struct Proposal {
    tools: Vec<Tool>,
}

#[derive(Debug)]
struct Tool {
    check: String,
    /// The command that installs dependencies, and the hosts that it needs.
    setup: Option<(&'static str, &'static str)>,
}

impl Proposal {
    /// Looks at the files at the top of a workspace. It runs nothing.
    pub fn of(workspace: impl AsRef<Path>) -> Result<Self> {
        let top = Top(Root::open_ambient(workspace)?.with_max_file_size(MAX_MANIFEST));
        let mut tools = Vec::from_iter(
            [top.rust(), top.node(), top.python(), top.go(), top.java()]
                .into_iter()
                .flatten(),
        );
        if tools.is_empty()
            && top
                .text("Makefile")
                .lines()
                .any(|it| it.starts_with("test:"))
        {
            tools.extend(tool("make test", None));
        }
        Ok(Self { tools })
    }

    /// The commands that test it. There are none if no manifest was recognised.
    pub fn checks(&self) -> Vec<&str> {
        self.tools.iter().map(|tool| &*tool.check).collect()
    }

    /// The text of a settings file. What would grant an agent anything is a comment, but for the `permissions` that were chosen.
    pub fn to_toml(&self, permissions: Option<&str>) -> String {
        let list = |items: Vec<&str>| toml::Value::from(items).to_string();
        let (setup, hosts): (Vec<_>, Vec<_>) = self.tools.iter().filter_map(|it| it.setup).unzip();
        let mut text = format!(
            "# Stockade's settings for this project. After each edit, accept them with `stockade trust`.\n\
             version = 1\n\n\
             # Only these can pass an agent's work.\ncheck = {}\n\n\
             # What an agent may do inside its sandbox. Without this, you are asked at each step.\n{}permissions = {}\n\n\
             # Paths that no agent may change.\n# frozen = [\"tests\"]\n",
            list(self.checks()),
            if permissions.is_some() { "" } else { "# " },
            toml::Value::from(permissions.unwrap_or("allow-all")),
        );
        if !setup.is_empty() {
            text += &format!(
                "\n# To let an agent add a dependency. Without these, the checks use what you have installed.\n\
                 # setup = {}\n# setup-host = {}\n",
                list(setup),
                list(hosts)
            );
        }
        text
    }
}

fn tool(check: &str, setup: Option<(&'static str, &'static str)>) -> Option<Tool> {
    let check = check.to_owned();
    Some(Tool { check, setup })
}

/// The top of a workspace.
struct Top(Root);

impl Top {
    fn has(&self, name: &str) -> bool {
        self.0.symlink_metadata(name).is_ok()
    }

    fn text(&self, name: &str) -> String {
        let text = self.0.read_to_string(name).unwrap_or_default();
        text.trim_start_matches('\u{feff}').to_owned()
    }

    fn rust(&self) -> Option<Tool> {
        let text = self.text("Cargo.toml");
        let check = match text.lines().any(|line| line.trim() == "[workspace]") {
            true => "cargo test --workspace",
            false => "cargo test",
        };
        tool(check, Some(("cargo fetch", "@cargo"))).filter(|_| self.has("Cargo.toml"))
    }

    fn node(&self) -> Option<Tool> {
        let manifest: serde_json::Value = serde_json::from_str(&self.text("package.json")).ok()?;
        // `npm init` writes a script that only fails.
        let script = manifest["scripts"]["test"].as_str();
        script.filter(|script| !script.contains("no test specified"))?;
        let (check, setup) = if self.has("pnpm-lock.yaml") {
            ("pnpm test", "pnpm install --frozen-lockfile")
        } else if self.has("yarn.lock") {
            ("yarn test", "yarn install")
        } else if self.has("bun.lock") || self.has("bun.lockb") {
            ("bun run test", "bun install")
        } else if self.has("package-lock.json") {
            ("npm test", "npm ci")
        } else {
            ("npm test", "npm install")
        };
        tool(check, Some((setup, "@npm")))
    }

    fn python(&self) -> Option<Tool> {
        const MANIFESTS: [&str; 8] = [
            "pyproject.toml",
            "setup.py",
            "setup.cfg",
            "requirements.txt",
            "Pipfile",
            "pytest.ini",
            "conftest.py",
            "tox.ini",
        ];
        MANIFESTS.iter().find(|name| self.has(name))?;
        if self.has("uv.lock") {
            return tool("uv run pytest", Some(("uv sync", "@pypi")));
        }
        let mut local = [".venv/bin/pytest", "venv/bin/pytest"].into_iter();
        match local.find(|path| self.has(path)) {
            Some(pytest) => tool(pytest, None),
            None if self.has("poetry.lock") => tool("poetry run pytest", None),
            None => tool("pytest", None),
        }
    }

    fn go(&self) -> Option<Tool> {
        tool("go test ./...", Some(("go mod download", "@go"))).filter(|_| self.has("go.mod"))
    }

    fn java(&self) -> Option<Tool> {
        if self.has("pom.xml") {
            return tool("mvn -o test", None);
        }
        let mut builds = ["build.gradle", "build.gradle.kts"].into_iter();
        builds.find(|name| self.has(name))?;
        match self.has("gradlew") {
            true => tool("./gradlew test --offline", None),
            false => tool("gradle test --offline", None),
        }
    }
}
