//! The whole product under Docker's default rules, with no flag about them.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::host;
use crate::origin::Origin;
use crate::scripted::{adapter, shell, verdict};
use crate::support::{Finish, Project, STOCKADE};

/// A project, and the program that imitates those rules.
struct Container(Project, PathBuf);

impl Container {
    fn new() -> Self {
        let project = Project::new();
        let probe = project.outside.join("probe");
        let source = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/crates/sandbox/tests/it/probe.c"
        );
        Command::new("cc")
            .arg("-o")
            .arg(&probe)
            .arg(source)
            .exits(0);
        Self(project, probe)
    }

    fn holding(&self, command: &Command) -> Command {
        let mut inside = Command::new(&self.1);
        let variables = command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        inside
            .args(["without", "docker"])
            .arg(command.get_program())
            .args(command.get_args());
        inside
            .current_dir(&self.0.workspace)
            .stdin(Stdio::null())
            .env_clear()
            .envs(variables);
        inside
    }
}

#[test]
fn egress_anywhere_only_listed_hosts_and_ports_are_reached_and_each_denial_is_reported() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let container = Container::new();
    let [allowed, forwarded, other] = [(); 3].map(|()| Origin::serve(|_| "{}".into()));
    let script = format!(
        r#"get() {{ curl -s -o /dev/null -w '%{{http_code}} ' "$@"; }}
        get {0}; get --noproxy '*' {1}; get {2}; get --noproxy '*' {2}; get --noproxy '*' {0}; true"#,
        allowed.url(),
        forwarded.url(),
        other.url()
    );
    let flags = [
        "--allow-host",
        &allowed.address(),
        "--forward",
        &forwarded.port.to_string(),
    ];
    let run = container
        .holding(&crate::run::shell(&container.0, &flags, &script))
        .exits(0);
    run.says("using the landlock backend")
        .says(&format!("--allow-host {}", other.address()));
    assert_eq!(run.stdout, "200 200 403 000 200 ");
    assert_eq!(
        [allowed, forwarded, other].map(|it| it.heads().len()),
        [2, 1, 0]
    );
}

#[test]
fn an_agent_with_a_setup_and_checks_that_serve_passes_and_the_demo_runs() {
    let (Some(_), Some(_)) = (host::program("curl"), host::program("python3")) else {
        return;
    };
    let container = Container::new();
    let (project, registry) = (&container.0, Origin::serve(|_| "library".into()));
    let service = Origin::serve(|_| "".into());
    project.write(".gitignore", "deps\n");
    project.write("serve.py", "import socket\nserver = socket.create_server(('127.0.0.1', 8000))\nsocket.create_connection(('localhost', 8000))\nopen('made')");
    std::fs::create_dir_all(project.home.join(".cargo/registry/cache/old")).unwrap();
    // What a set-up downloads into a cache is there for the checks.
    let setup = format!(
        "sh -c 'curl -fsS --create-dirs -o $CARGO_HOME/registry/cache/new {}'",
        registry.url()
    );
    let mut agent = project.agent([shell("touch made"), verdict(true)], "python3 serve.py");
    agent.args(["--setup", &setup, "--setup-host", &registry.address()]);
    agent.args([
        "--check",
        "sh -c 'grep library $CARGO_HOME/registry/cache/new'",
    ]);
    agent.args(["--check", &format!("curl -fsS {}", service.url())]);
    agent.args(["--check-forward", &service.port.to_string()]);
    container
        .holding(&agent)
        .exits(0)
        .says("using the landlock backend");
    assert!(!project.home.join(".cargo/registry/cache/new").exists());
    container
        .holding(&project.stockade("demo"))
        .exits(0)
        .says("the key was not read");
    let doctor = container.holding(&project.stockade("doctor")).exits(0);
    assert!(
        doctor.stdout.contains("ok      feature allow-host"),
        "{doctor:?}"
    );
}

#[test]
fn cargos_cache_keeps_its_files_and_takes_downloads() {
    let container = Container::new();
    let project = &container.0;
    let old = project.write(project.home.join(".cargo/registry/cache/index/old"), "old");
    let script =
        "cd $CARGO_HOME/registry/cache/index && echo new > new && cat old new && ! echo > old";
    let run = crate::run::shell(project, &["--allow-host", "localhost:9"], script);
    assert_eq!(container.holding(&run).exits(0).stdout, "oldnew\n");
    assert!(project.read(&old).unwrap() == "old" && !old.with_file_name("new").exists());
}

/// Makes a Python environment at `$1` with a script, and with an editable install of each kind.
const ENVIRONMENT: &str = r#"python3 -m venv --without-pip "$1"
packages=$(echo "$1"/lib/*/site-packages)
echo "$PWD/src" > "$packages/app.pth"
echo "import __editable___flat_finder" > "$packages/flat.pth"
cat > "$packages/__editable___flat_finder.py" <<END
import importlib.util, sys
MAPPING = {'flat': '$PWD/flat.py'}
class Finder:
    def find_spec(name, *rest):
        return importlib.util.spec_from_file_location(name, MAPPING[name]) if name in MAPPING else None
sys.meta_path.append(Finder)
END
printf '#!%s/bin/python\nimport app, flat\nassert app.FIXED and flat.FIXED\n' "$(realpath "$1")" > "$1/bin/tester"
chmod +x "$1/bin/tester"
"#;

#[test]
fn checks_test_the_copy_through_editable_installs_and_absolute_links() {
    let Some(_) = host::program("python3") else {
        return;
    };
    let container = Container::new();
    let project = &container.0;
    project.write(".gitignore", ".venv\nnode_modules\n__pycache__\n");
    project.write("environment", ENVIRONMENT);
    project.sh("sh environment .venv; sh environment ../home/venv; mkdir node_modules src; ln -s $PWD/src node_modules/app");
    let (inside, outside) = (project.workspace.join(".venv"), project.home.join("venv"));
    let absolute = format!("{}/bin/tester", inside.display());
    let cases = [
        (Some(&inside), "tester", None),
        (Some(&outside), "tester", None),
        (None, "sh -c '. .venv/bin/activate && tester'", None),
        (None, &absolute, None),
        (None, ".venv/bin/tester", Some("sh environment .venv")),
        (None, "grep -q True node_modules/app/app.py", None),
    ];
    // The checkout says the opposite of the copy, so a check that reads it gives the wrong answer.
    for (before, after, code) in [("False", "True", 0), ("True", "False", 1)] {
        for file in ["src/app.py", "flat.py"] {
            project.write(file, &format!("FIXED = {before}\n"));
        }
        for (activated, check, setup) in cases {
            let edit = shell(&format!("echo FIXED = {after} | tee src/app.py flat.py"));
            let mut agent = project.agent([edit, verdict(true)], check);
            agent.args(setup.iter().flat_map(|setup| ["--setup", setup]));
            if let Some(environment) = activated {
                let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", environment.display());
                agent.env("PATH", path).env("VIRTUAL_ENV", environment);
            }
            container.holding(&agent).exits(code);
        }
    }
}

#[test]
fn an_environment_that_names_the_checkout_through_a_link_tests_the_copy() {
    let Some(_) = host::program("python3") else {
        return;
    };
    let container = Container::new();
    let project = &container.0;
    project.write(".gitignore", ".venv\n__pycache__\n");
    project.write("environment", &ENVIRONMENT.replace("realpath", "echo"));
    let (link, outside) = (project.home.join("linked"), project.home.join("venv"));
    project.sh(&format!(
        "mkdir src; ln -s $PWD {0}; cd {0}; sh environment $PWD/.venv; sh environment {1}",
        link.display(),
        outside.display()
    ));
    for file in ["src/app.py", "flat.py"] {
        project.write(file, "FIXED = False\n");
    }
    for tester in [".venv/bin/tester", "tester"] {
        let script = format!("echo FIXED = True | tee src/app.py flat.py && {tester}");
        let mut run = crate::run::shell(project, &["--staged"], &script);
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", outside.display());
        run.env("PATH", path).env("VIRTUAL_ENV", &outside);
        container.holding(&run).exits(0);
    }
}

#[test]
fn the_github_actions_step_passes_its_inputs_as_text_and_names_the_outcome() {
    let container = Container::new();
    let project = &container.0;
    let adapter = adapter([shell("touch made"), verdict(true)]);
    let folder = std::path::Path::new(STOCKADE).parent().unwrap();
    for (check, code, outcome) in [
        ("true\n\n test -e made\r\n", 0, "passed"),
        ("true\nfalse", 1, "failed"),
    ] {
        let outputs = project.outside.join(outcome);
        let mut step = Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/packaging/action-step"
        ));
        step.env(
            "PATH",
            format!("{}:/usr/local/bin:/usr/bin:/bin", folder.display()),
        );
        step.envs([
            ("HOME", &project.home),
            ("RUNNER_TEMP", &project.outside),
            ("GITHUB_OUTPUT", &outputs),
        ]);
        step.envs([
            ("AGENT", ""),
            ("PROMPT", "--$(touch injected)"),
            ("CHECK", check),
        ]);
        step.env(
            "FLAGS",
            format!("--permissions=allow-all\n--adapter\n{adapter}"),
        );
        container.holding(&step).exits(code);
        let outputs = project.read(outputs).unwrap();
        let out = outputs
            .strip_prefix(&format!("outcome={outcome}\nfolder="))
            .unwrap();
        assert!(
            project
                .read(format!("{}/changes.patch", out.trim()))
                .unwrap()
                .contains("made")
        );
    }
    assert_eq!(project.read("injected"), None);
}

#[test]
fn a_failure_that_the_backend_caused_names_its_fix() {
    let Some(_) = host::program("python3") else {
        return;
    };
    let container = Container::new();
    let project = &container.0;
    project.write(
        "names",
        &format!("cat {}/names", project.workspace.display()),
    );
    let decoy = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    for (check, fix) in [
        (&*format!("cat {}", decoy.path().display()), "--write /tmp"),
        (
            "python3 -c 'import pty; pty.openpty()'",
            "--device /dev/ptmx",
        ),
        ("sh names", "not at the checkout's path"),
    ] {
        container
            .holding(&project.agent([verdict(true)], check))
            .exits(1)
            .says(fix);
    }
}
