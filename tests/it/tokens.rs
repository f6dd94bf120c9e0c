//! `--broker NAME=URL`, with real git against a server that demands the token.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::host;
use crate::origin::Origin;
use crate::run::shell;
use crate::scripted::{self, verdict};
use crate::support::{Finish, Finished, Project};

const TOKEN: &str = "decoy-token-5c1d9e7a3b2f4680";

fn basic(user: &str, password: &str) -> String {
    let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
    format!("Basic {pair}")
}

/// Serves `acme/tools.git` and `acme/tools-private.git` as GitHub would, and takes a push from whoever has the token.
fn forge(project: &Project) -> String {
    project.write("file", "private words\n");
    project.commit();
    project.sh("for name in tools tools-private; do git clone -q --bare . ../outside/acme/$name.git; done; rm -r .git file");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, root) = (listener.local_addr().unwrap(), project.outside.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = http_backend(&stream, &root);
        }
    });
    format!("http://{address}")
}

fn http_backend(mut stream: &TcpStream, root: &Path) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let header = |wanted: &str| {
        let mut fields = head.lines().filter_map(|line| line.split_once(": "));
        let found = fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map_or("", |(_, value)| value)
    };
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    if header("authorization") != basic("x-access-token", TOKEN) {
        return stream.write_all(b"HTTP/1.1 401 Who\r\ncontent-length: 0\r\n\r\n");
    }
    let words = Vec::from_iter(head.split(' '));
    let (path, query) = words[1].split_once('?').unwrap_or((words[1], ""));
    let mut git = Command::new("git")
        .arg("http-backend")
        .env_clear()
        .env("PATH", "/usr/local/bin:/usr/bin:/bin")
        .env("GIT_PROJECT_ROOT", root)
        .envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "owner"),
            ("REQUEST_METHOD", words[0]),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_GIT_PROTOCOL", header("git-protocol")),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    git.stdin.take().unwrap().write_all(&body)?;
    let answer = git.wait_with_output()?.stdout;
    stream.write_all(&[b"HTTP/1.1 200 OK\r\nconnection: close\r\n", &answer[..]].concat())
}

fn with_token(project: &Project, broker: &str, script: &str) -> Finished {
    let broker = format!("TOKEN={broker}");
    let mut command = shell(project, &["--broker", &broker], script);
    command.env("TOKEN", TOKEN).exits(0)
}

#[test]
fn key_stays_outside_of_a_git_that_can_clone_and_cannot_push() {
    let project = Project::new();
    let forge = forge(&project);
    let script = format!(
        "set -e; cd $(mktemp -d)
        git clone -q {forge}/acme/tools.git; cat tools/file
        git clone -q git@127.0.0.1:acme/tools again; cat again/file
        git clone -q {forge}/acme/tools-private.git || echo not its neighbour
        git -C tools push -q origin HEAD:refs/heads/pushed || echo no push
        git -C tools remote get-url origin > /dev/null; git -C tools config remote.origin.url
        env > $OLDPWD/seen"
    );
    let branches = || project.sh("git -C ../outside/acme/tools.git branch --list pushed");
    let run = with_token(&project, &format!("{forge}/acme/tools"), &script);
    assert_eq!(
        run.says("it only reads beneath its URL").stdout,
        format!(
            "private words\nprivate words\nnot its neighbour\nno push\n{forge}/acme/tools.git\n"
        )
    );
    assert_eq!(branches(), "");
    let seen = project.read("seen").unwrap();
    assert!(seen.contains("TOKEN=stockade-placeholder") && !seen.contains(TOKEN));
    assert!(!seen.contains(&basic("x-access-token", TOKEN)));

    // The server does take a push, once routes let it through.
    let routes = "route=read,route=GET /info/refs,route=POST /git-receive-pack";
    with_token(
        &project,
        &format!("{forge}/acme/tools.git,{routes}"),
        &script,
    );
    assert_eq!(branches().trim(), "pushed");
}

#[test]
fn key_stays_outside_of_an_agent_whose_checks_cannot_use_its_token() {
    let project = Project::new();
    let url = format!("{}/acme/tools", forge(&project));
    let list = format!("git ls-remote {url}");
    let steps = [scripted::shell(&format!("{list} > refs")), verdict(true)];
    let check = format!("sh -c 'grep -q HEAD refs && git config -l && ! {list}'");
    let mut agent = project.agent(steps, &check);
    agent.args(["--broker", &format!("TOKEN={url}")]);
    agent.env("TOKEN", TOKEN).exits(0);
    assert_eq!(project.holding(TOKEN), "");
}

#[test]
fn key_stays_outside_and_goes_only_to_reads_beneath_its_url() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, index) = (Project::new(), Origin::serve(str::to_owned));
    let fetch = "-d x -H content-type:application/x-git-upload-pack-request";
    let passing = ["/a/b", "/a/b/@scope%2fname?page=2", "/a/b/c -I"];
    let refused = [
        "/a",
        "/a/bc",
        "/a/b.github/c",
        "/a/b/../c",
        "/a/b/%2e%2e/c",
        "/a/b/..%2fc",
        "/a/b/..%3fc",
        "/a/b/c?%5FMethod=DELETE",
        "/a/b/c?X-HTTP-Method-Override=DELETE",
        "/a/b/c -X PUT",
        "/a/b/c -X DELETE",
        "/a/b/c -X TRACE",
        "/a/b/c -d x",
        "/a/b/git-upload-pack -d x",
        &format!("/a/b/git-upload-pack?content=x {fetch}"),
        &format!("/a/b/forks%3f/git-upload-pack {fetch}"),
        &format!("/a/b/forks%23/git-upload-pack {fetch}"),
        &format!("/a/b/git-receive-pack {fetch}"),
    ];
    let mut script = String::from(
        r#"set -f; ask() { curl -s --path-as-is -o /dev/null -w '%{http_code} ' "$@"; }; ask $TOKEN_URL; ask -u a:wrong $TOKEN_URL"#,
    );
    for request in passing.iter().chain(&refused) {
        script += &format!("\nask --oauth2-bearer $TOKEN ${{TOKEN_URL%/a/b}}{request}");
    }
    let run = with_token(&project, &format!("{}/a/b/", index.url()), &script);
    let statuses = [
        "401 ".repeat(2),
        "200 ".repeat(passing.len()),
        "403 ".repeat(refused.len()),
    ];
    assert_eq!(run.stdout, statuses.concat());
    assert_eq!(index.heads().len(), passing.len());
    assert!(index.heads()[1].starts_with("get /a/b/@scope%2fname?page=2 "));
    run.says("a parameter of its query");
}

#[test]
fn a_token_goes_on_in_the_form_that_its_client_chose() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, index) = (Project::new(), Origin::serve(|_| String::new()));
    let forms = [
        ("-u me:$TOKEN", basic("me", TOKEN)),
        ("-u $TOKEN:", basic(TOKEN, "")),
        ("--oauth2-bearer $TOKEN", format!("Bearer {TOKEN}")),
        (
            r#"-H "authorization: token $TOKEN""#,
            format!("token {TOKEN}"),
        ),
        ("-H authorization:$TOKEN", TOKEN.into()),
    ];
    for (flags, sent) in forms {
        with_token(
            &project,
            &index.url(),
            &format!("curl -fsS {flags} $TOKEN_URL"),
        );
        let sent = format!("\nauthorization: {sent}\r").to_lowercase();
        assert!(index.heads().pop().unwrap().contains(&sent), "{flags}");
    }
    let own = format!("{},header=private-token,base-url-variable=AT", index.url());
    with_token(&project, &own, "curl -fsS -u me:$TOKEN $AT");
    let head = index.heads().pop().unwrap();
    assert!(head.contains(&format!("private-token: {TOKEN}")) && !head.contains("authorization"));
}

#[test]
fn credential_forms_of_a_tokens_broker_are_refused_without_an_echo() {
    let project = Project::new();
    for (broker, fix) in [
        (format!("TOKEN={TOKEN}"), "https://"),
        (format!("TOKEN=https://me:{TOKEN}@a.test"), "password"),
        (TOKEN.into(), "NAME=URL"),
        ("UNSET=https://a.test".into(), "UNSET"),
        ("TOKEN=https://a.test,prefix=Key".into(), "`header`"),
        ("TOKEN=https://a.test,rout=read".into(), "`routes`"),
        ("TOKEN=https://a.test,route=push".into(), "METHOD /path"),
    ] {
        let mut command = shell(&project, &["--broker", &broker], "true");
        let refused = command.env("TOKEN", TOKEN).exits(125);
        assert!(!refused.says(fix).stderr.contains(TOKEN), "{refused:?}");
    }
}
