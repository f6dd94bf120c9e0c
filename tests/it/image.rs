//! Commands, agents and checks in OCI images, from files and from a real registry.

#[path = "../../crates/image/tests/it/build.rs"]
mod build;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use base64::Engine;
use serde_json::{Value, json};
use stockade_harness::{Config, Harness};
use stockade_image::Digest;

use self::build::{MANIFEST, Packed, Tar};
use crate::scripted::{shell, verdict};
use crate::support::skip::skip;
use crate::support::{Finish, Project, STOCKADE};

const LOGIN: &str = "tester:decoy-password";
/// The same, hashed by `htpasswd -B`.
const HTPASSWD: &str = "tester:$2y$04$je/9ym8Qh.0XfmqllXuyp.hshrECLXS55z2UskyGcgcUPrBwq3pqq";

fn installed(name: &str) -> Option<PathBuf> {
    let places = ["/usr/local/bin", "/usr/bin", "/bin"].map(|it| PathBuf::from(it).join(name));
    let found = places.into_iter().find(|path| path.is_file());
    if found.is_none() {
        skip(format_args!("{name} is not installed"));
    }
    found
}

/// Adds the libraries that a program of the host needs.
fn with_libraries(layer: Tar, program: impl AsRef<std::ffi::OsStr>) -> Tar {
    let listed = String::from_utf8(Command::new("ldd").arg(program).output().unwrap().stdout);
    let listed = listed.unwrap();
    let files = listed.split_whitespace().filter(|it| it.starts_with('/'));
    files.fold(layer, |layer, file| {
        layer.program(file, fs::read(file).unwrap())
    })
}

/// A project, and the lowest layer of its images.
fn project() -> Option<(Project, Tar)> {
    let (project, busybox) = (Project::new(), installed("busybox")?);
    let base = Tar::default().program("bin/busybox", fs::read(&busybox).unwrap());
    let names = "sh cat echo grep ls mkdir mv pwd rm sleep test touch true".split(' ');
    let base = names.fold(base, |base, name| {
        base.link(&format!("bin/{name}"), "busybox")
    });
    Some((project, with_libraries(base, busybox)))
}

/// An image that says which it is in `/app/name`.
fn task(base: &Tar, name: &str) -> Packed {
    let own = Tar::default()
        .file("app/name", name)
        .file("root/.profile", "the image's\n")
        .program("opt/tools/greet", "#!/bin/sh\necho \"$GREETING\"\n");
    let env = ["PATH=/opt/tools:/bin", "GREETING=hello", "LANG=C.UTF-8"];
    Packed::of([base.clone(), own]).with(json!({"Env": env, "WorkingDir": "/app"}))
}

impl Project {
    fn layout(&self, image: &Packed) -> String {
        image.write(&self.outside.join("layout"))
    }

    fn in_image(&self, image: &str, flags: &[&str], script: &str) -> Command {
        let mut command = self.stockade("run");
        command
            .args(["--image", image])
            .args(flags)
            .args(["--", "sh", "-ec", script]);
        command
    }
}

fn backends() -> Vec<&'static str> {
    let help = Command::new("bwrap").arg("--help").output();
    if help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--overlay-src")) {
        return vec!["native", "bwrap"];
    }
    crate::support::skip::leave_to_the_kernel_matrix("this host has no bubblewrap with overlays");
    vec!["native"]
}

#[test]
fn a_command_gets_the_images_variables_folder_and_home() {
    let Some((project, base)) = project() else {
        return;
    };
    let image = task(&base, "one");
    let layout = project.layout(&image);
    let script = "pwd; greet; echo $PATH $LANG $TERM ${SSL_CERT_FILE-none}; cat ~/.profile; test ! -e /usr/bin";
    let mut run = project.in_image(&layout, &[], script);
    run.envs([
        ("LANG", "fr_FR"),
        ("TERM", "vt100"),
        ("SSL_CERT_FILE", "/host/ca.pem"),
    ]);
    let ran = run.exits(0);
    assert_eq!(
        ran.stdout,
        "/app\nhello\n/opt/tools:/bin C.UTF-8 vt100 none\nthe image's\n"
    );
    ran.says("unpacking layer 2 of 2");

    let flags = ["--env", "GREETING=mine", "--env", "LANG"];
    let ran = project
        .in_image(&layout, &flags, "greet; echo $LANG")
        .env("LANG", "fr_FR")
        .exits(0);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("mine\nfr_FR\n", ""));
    let report = project
        .in_image(&layout, &["--json"], "true")
        .exits(0)
        .json();
    assert_eq!(
        report["report"]["rootfs_digest"],
        image.digest().to_string()
    );
}

#[test]
fn writes_to_an_image_last_for_one_session_and_reach_no_other() {
    let Some((project, base)) = project() else {
        return;
    };
    let layout = project.layout(&task(&base, "one"));
    for backend in backends() {
        let config = Config::new(&project.workspace)
            .image(&layout)
            .backend(backend);
        let harness = Harness::new(config)
            .unwrap()
            .environment([("HOME", &project.home)]);
        let [writer, other] = [(); 2].map(|()| harness.open().unwrap());
        let say = |session: &stockade_harness::Session, script: &str| {
            let output = session
                .command("sh")
                .args(["-ec", script])
                .output()
                .unwrap();
            assert!(output.exit.success(), "{backend}: {output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        say(
            &writer,
            "echo two >> name; mkdir /new; touch /new/a /etc/b ~/c /tmp/d; rm -r /opt/tools",
        );
        let look = "cat name; for it in /new/a /etc/b ~/c /tmp/d /opt/tools; do test ! -e $it || echo \" $it\"; done";
        assert_eq!(
            say(&writer, look),
            "onetwo\n /new/a\n /etc/b\n /root/c\n /tmp/d\n"
        );
        assert_eq!(say(&other, look), "one /opt/tools\n");
        writer.end().unwrap();
        assert_eq!(say(&harness.open().unwrap(), look), "one /opt/tools\n");
    }
    let fill = "cat /dev/zero > /app/big";
    let full = project
        .in_image(&layout, &["--scratch", "4M", "--file-size", "64M"], fill)
        .exits(1);
    full.says("No space left");
}

#[test]
fn image_unpack_no_link_or_home_of_an_image_moves_a_mount_and_the_guards_hold() {
    let Some((project, base)) = project() else {
        return;
    };
    project.write(".env", "decoy-of-a-secret");
    project.write("docs/kept", "mine");
    project.commit();
    let (workspace, outside) = (
        project.workspace.display(),
        project.outside.to_str().unwrap(),
    );
    let above = project.workspace.parent().unwrap().to_str().unwrap();
    project.write(project.home.join("granted/file"), "");
    let (home, granted) = (
        project.home.display(),
        format!("{}/granted", project.home.display()),
    );
    let links = [above, "etc", "dev", "proc", ".stockade", "var"];
    let links = links
        .iter()
        .fold(Tar::default(), |layer, path| layer.link(path, outside));
    let image = Packed::of([base, links]).with(json!({"Env": [format!("HOME={workspace}/docs")]}));
    let layout = project.layout(&image);
    let script = format!(
        "never() {{ if (\"$@\") 2>/dev/null; then echo \"could $*\"; fi; }}
        test $HOME = /home/sandbox; test $(pwd) = {workspace}; test -e /proc/1; test ! -e {outside}
        for path in .env {outside}/layout/index.json; do never grep -q . $path; done
        never touch .git/hooks/pre-commit; never touch docs/kept
        never mv docs moved; never mv {home} /moved; never mv /.stockade /moved2
        test -f {granted}/file; test -d /.stockade/mounts
        echo written > new"
    );
    for backend in backends() {
        let flags = [
            "--backend",
            backend,
            "--hide",
            ".env",
            "--protect",
            "docs/kept",
            "--read",
            &granted,
        ];
        assert_eq!(
            project.in_image(&layout, &flags, &script).exits(0).stdout,
            ""
        );
        assert_eq!(project.read("new").unwrap(), "written\n");
        assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
    }
}

fn images_in(project: &Project, ended: &Value) -> Vec<String> {
    let key = project.home.join(".local/state/stockade/signing-key.pub");
    let mut verify = project.stockade("verify");
    verify
        .args([ended["receipt"].as_str().unwrap(), "--json", "--key"])
        .arg(key);
    crate::mission::field(&verify.exits(0).json()["receipts"][0]["sandboxes"], "image")
}

#[test]
fn an_agent_and_its_checks_work_in_the_workspace_and_the_receipt_pins_their_image() {
    let Some((project, base)) = project() else {
        return;
    };
    let base = with_libraries(base, STOCKADE);
    project.write(".gitignore", "deps\n");
    project.write("deps/lib", "borrowed");
    project.write("check.sh", "set -e; test $(greet) = hello; grep one answer /app/name; grep borrowed deps/lib; test ! -e /bin/planted");
    project.commit();
    let image = task(&base, "one");
    let (layout, digest) = (project.layout(&image), image.digest().to_string());
    let work =
        shell("cat /app/name > answer; touch /bin/planted; echo forged > /app/name; rm -r deps");
    let mut agent = project.agent([work, verdict(true)], "sh check.sh");
    let ended = agent
        .args(["--image", &layout, "--read", STOCKADE])
        .exits(0)
        .json();
    assert_eq!(images_in(&project, &ended), [&*digest; 2]);

    // The same path now holds another image.
    let other = task(&base, "two");
    project.layout(&other);
    let check = |flags: &[&str], code| {
        project
            .stockade("check")
            .arg("--json")
            .args(flags)
            .exits(code)
            .json()
    };
    assert_eq!(images_in(&project, &check(&[], 0)), [&*digest; 2]);
    let changed = check(&["--image", &layout, "--check", "grep two /app/name"], 0);
    assert_eq!(
        images_in(&project, &changed).last(),
        Some(&other.digest().to_string())
    );
}

#[test]
fn a_check_that_the_image_lacks_is_refused_before_the_turn() {
    let Some((project, base)) = project() else {
        return;
    };
    let layout = project.layout(&task(&with_libraries(base, STOCKADE), "one"));
    let agent = |check: &str, flags: &[&str]| {
        let work = shell("mkdir bin; cat /opt/tools/greet > bin/git; busybox chmod +x bin/git");
        let mut agent = project.agent([work, verdict(true)], check);
        agent
            .args(["--image", &layout, "--read", STOCKADE])
            .args(flags);
        agent
    };
    agent("greet | git status", &[])
        .exits(125)
        .says("`git`, which is not on the image's PATH");
    agent("type sh", &[]).exits(125).says("`type`");
    let path = format!("PATH=/bin:{}/bin", project.workspace.display());
    agent("git status", &["--env", &path]).exits(0);
}

#[test]
fn a_mission_keeps_the_image_that_it_started_with() {
    let Some((_, base)) = project() else { return };
    let base = with_libraries(base, STOCKADE);
    let project = Project::with_plan(&crate::mission::plan());
    project.write(
        "check.sh",
        "grep -x right answer.txt && grep one /app/name\n",
    );
    let image = task(&base, "one");
    let layout = project.layout(&image);
    project.start_mission().args(["--image", &layout]).exits(0);
    project.layout(&task(&base, "two"));
    project.mission("advance").exits(0);
    let images = images_in(&project, &project.mission("close").exits(0).json());
    assert!(
        images.len() > 1 && images.iter().all(|it| *it == image.digest().to_string()),
        "{images:?}"
    );
}

#[test]
fn the_profile_takes_a_pinned_image_for_the_checks_alone() {
    let Some((project, base)) = project() else {
        return;
    };
    let image = task(&base, "one");
    let (layout, digest) = (project.layout(&image), image.digest().to_string());
    let pinned = format!("{layout}@{digest}");
    let agent = |image: &str| {
        let mut agent = project.agent(
            [
                shell("test ! -e /opt/tools/greet && touch a"),
                verdict(true),
            ],
            "greet",
        );
        agent.args([
            "--profile",
            "generated-tests",
            "--image",
            image,
            "--check",
            "test -f a",
        ]);
        agent
    };
    agent(&layout).exits(125).says(&format!("--image {pinned}"));
    let images = images_in(&project, &agent(&pinned).exits(0).json());
    assert_eq!((&*images[0], images.last()), ("", Some(&digest)));
}

#[test]
fn an_image_in_the_workspace_is_protected_and_a_policy_file_finds_it_from_its_own_folder() {
    let Some((project, base)) = project() else {
        return;
    };
    let image = Packed::of([base]);
    fs::write(project.write("ci/task.tar", ""), image.saved()).unwrap();
    project.write("ci/policy.toml", "image = \"task.tar\"\n");
    let mut run = project.stockade("run");
    run.args([
        "--policy",
        "ci/policy.toml",
        "--",
        "sh",
        "-c",
        "test ! -e /usr && : > ci/task.tar",
    ]);
    run.exits(1).says("Read-only");

    let change = [
        "--staged",
        "--",
        "sh",
        "-c",
        "echo forged > ci/task.tar; touch a",
    ];
    project.stockade("run").args(change).exits(0);
    project.stockade("apply").exits(0).says("withheld");
    assert!(fs::read(project.workspace.join("ci/task.tar")).unwrap() == image.saved());
}

#[test]
fn an_image_that_cannot_be_used_is_refused_with_the_fix() {
    let Some((project, base)) = project() else {
        return;
    };
    let layout = project.layout(&Packed::of([base]));
    for (flags, words) in [
        (["--image-size", "1K"], "raise --image-size"),
        (["--backend", "landlock"], "--backend native"),
        (["--backend", "none"], "cannot enforce --image"),
        (["--rootfs", "../outside"], "leave one out"),
    ] {
        project
            .in_image(&layout, &flags, "touch ran")
            .exits(125)
            .says(words);
    }
    let wrong = format!("{layout}@{}", Digest::of("another"));
    project
        .in_image(&wrong, &[], "touch ran")
        .exits(125)
        .says("it has the digest sha256:");
    assert_eq!(project.read("ran"), None);
}

#[test]
fn a_signing_key_is_out_of_an_images_sight() {
    let Some((project, base)) = project() else {
        return;
    };
    let layout = project.layout(&Packed::of([base]));
    project
        .stockade("keygen")
        .args(["--out", "../outside/key"])
        .exits(0);
    project
        .in_image(&layout, &["--staged"], "touch a; test ! -e ../outside/key")
        .exits(0);
    let flags = ["--check", "test -f a", "--signing-key", "../outside/key"];
    project.stockade("check").args(flags).exits(0);
}

/// Docker's own registry, on loopback.
struct Registry {
    server: Child,
    address: String,
    /// What `curl` needs to reach it.
    client: Vec<String>,
}

impl Registry {
    /// With `is_private`, it has TLS and wants a login.
    fn start(project: &Project, is_private: bool) -> Option<Self> {
        let program = installed("docker-registry")?;
        let place = |name: &str| project.outside.join(name).to_str().unwrap().to_owned();
        let mut settings = json!({
            "version": "0.1",
            "log": {"accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": place("registry")}},
            "http": {"addr": "127.0.0.1:0"},
        });
        let mut client = vec!["--proto-default".into(), "http".into()];
        if is_private {
            project.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false -keyout ../outside/tls.key -out ../outside/tls.pem");
            settings["http"]["tls"] =
                json!({"certificate": place("tls.pem"), "key": place("tls.key")});
            settings["auth"] = json!({"htpasswd": {"realm": "test", "path": project.write(place("logins"), HTPASSWD)}});
            client = [
                "--proto-default",
                "https",
                "--cacert",
                &place("tls.pem"),
                "-u",
                LOGIN,
            ]
            .map(Into::into)
            .into();
        }
        let settings = project.write(place("registry.yml"), &settings.to_string());
        let mut server = Command::new(program);
        server
            .arg("serve")
            .arg(settings)
            .env_clear()
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut server = server.spawn().unwrap();
        let mut log = BufReader::new(server.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let address = log.find_map(|line| {
            Some(
                line.split_once("listening on ")?
                    .1
                    .split([',', '"'])
                    .next()?
                    .to_owned(),
            )
        });
        std::thread::spawn(move || log.count());
        Some(Self {
            server,
            address: address.expect("the registry starts"),
            client,
        })
    }

    /// Gives the reference.
    fn push(&self, project: &Project, image: &Packed) -> String {
        let send = |method: &str, url: &str, kind: &str, body: &[u8]| {
            let file = project.outside.join("body");
            fs::write(&file, body).unwrap();
            let mut curl = Command::new("curl");
            curl.env_clear()
                .args(["-qfsS", "-X", method, "-D", "-"])
                .args(&self.client);
            curl.args([
                "-H",
                &format!("Content-Type: {kind}"),
                "--data-binary",
                &format!("@{}", file.display()),
                url,
            ]);
            let head = curl.exits(0).stdout;
            let location = head
                .lines()
                .filter_map(|line| line.split_once(": "))
                .find(|(name, _)| name.eq_ignore_ascii_case("location"));
            location.unwrap().1.to_owned()
        };
        let (top, bytes) = (
            format!("{}/v2/team/task", self.address),
            "application/octet-stream",
        );
        for blob in image.blobs() {
            let upload = send("POST", &format!("{top}/blobs/uploads/"), bytes, b"");
            send(
                "PUT",
                &format!("{upload}&digest={}", Digest::of(&blob)),
                bytes,
                &blob,
            );
        }
        send(
            "PUT",
            &format!("{top}/manifests/latest"),
            MANIFEST,
            &image.manifest(),
        );
        format!("{}/team/task", self.address)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = (self.server.kill(), self.server.wait());
    }
}

#[test]
fn a_tag_follows_the_registry_and_what_was_pulled_works_without_it() {
    let Some((project, base)) = project() else {
        return;
    };
    let Some(registry) = Registry::start(&project, false) else {
        return;
    };
    let [one, two] = ["one", "two"].map(|name| task(&base, name));
    let tag = registry.push(&project, &one);
    let name = |image: &str| project.in_image(image, &[], "cat name").exits(0);
    assert_eq!(name(&tag).stdout, "one");
    registry.push(&project, &two);
    let moved = name(&tag);
    assert!(
        moved.stdout == "two" && !moved.stderr.contains("layer 1"),
        "{moved:?}"
    );
    project
        .in_image(&format!("{tag}:absent"), &[], "true")
        .exits(125)
        .says("does not have it");

    drop(registry);
    let pinned = name(&format!("{tag}@{}", one.digest()));
    assert_eq!((&*pinned.stdout, &*pinned.stderr), ("one", ""));
    assert_eq!(name(&tag).says("cannot be reached").stdout, "two");
    project
        .in_image(&format!("{tag}:new"), &[], "true")
        .exits(125)
        .says("cannot reach 127.0.0.1");
    fs::create_dir_all(project.workspace.join(&tag)).unwrap();
    project
        .in_image(&tag, &[], "true")
        .exits(125)
        .says(&format!("--image ./{tag}"));
}

#[test]
fn image_unpack_refuses_a_layer_that_was_changed_in_the_registry() {
    let Some((project, base)) = project() else {
        return;
    };
    let Some(registry) = Registry::start(&project, false) else {
        return;
    };
    let tag = registry.push(&project, &task(&base, "honest"));
    project.sh("sed -i s/honest/forged/ $(grep -rl honest ../outside/registry)");
    let refused = project.in_image(&tag, &[], "cat name").exits(125);
    assert_eq!(refused.says("layer 2: it has the digest").stdout, "");
}

#[test]
fn a_private_registry_needs_a_trusted_certificate_and_dockers_login() {
    let Some((project, base)) = project() else {
        return;
    };
    let Some(registry) = Registry::start(&project, true) else {
        return;
    };
    let tag = registry.push(&project, &task(&base, "one"));
    let run = || project.in_image(&tag, &[], "cat name; test ! -e ~/.docker");
    run().exits(125).says("is not trusted");
    let trusting = |code| {
        run()
            .env("SSL_CERT_FILE", project.outside.join("tls.pem"))
            .exits(code)
    };
    trusting(125).says("docker login");
    let log_in = |login: &str| {
        let auth = base64::engine::general_purpose::STANDARD.encode(login);
        let logins = json!({"auths": {&registry.address: {"auth": auth}}});
        project.write(
            project.home.join(".docker/config.json"),
            &logins.to_string(),
        );
    };
    log_in("tester:another");
    trusting(125).says("docker login");
    log_in(LOGIN);
    assert_eq!(trusting(0).stdout, "one");
}
