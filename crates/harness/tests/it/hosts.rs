//! An observer's answers about hosts.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stockade_harness::{Event, HostAnswer, HostQuestion, Observer, Session};

use crate::project::{Project, answer_task};

#[derive(Clone)]
struct Answering(HostAnswer, Arc<Mutex<Vec<String>>>);

impl Observer for Answering {
    fn event(&self, event: Event<'_>) {
        if let Event::HostsDenied(rules) = event {
            self.1.lock().unwrap().push(format!("denied {rules:?}"));
        }
    }

    fn can_ask_host(&self) -> bool {
        true
    }

    fn ask_host(&self, question: &HostQuestion) -> HostAnswer {
        self.1.lock().unwrap().push(question.target().to_string());
        match question.target().is_private() {
            true => self.0,
            false => HostAnswer::Deny,
        }
    }
}

fn origin() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n42");
        }
    });
    address
}

fn get(session: &Session, host: &str) -> String {
    let script = format!("curl -s --noproxy '' http://{host}/");
    let got = session.shell(&script, Duration::from_secs(120), 1 << 20);
    got.unwrap().text
}

#[test]
fn an_answer_for_the_run_outlasts_its_turn_and_not_its_run() {
    let Some(project) = Project::new() else {
        return;
    };
    let (origin, observer) = (origin(), Answering(HostAnswer::Run, Arc::default()));
    let (harness, _) = project.harness(project.config(), &[]);
    let harness = harness.observer(observer.clone());
    for runs in 1..=2 {
        let mut work = harness.stage(answer_task()).unwrap();
        for _ in 0..2 {
            let turn = |session: &Session, _: &str| {
                assert_eq!(get(session, &origin), "42");
                Ok(String::new())
            };
            work.turn_with(turn).map(drop).unwrap();
        }
        assert_eq!(*observer.1.lock().unwrap(), vec![origin.clone(); runs]);
    }
}

#[test]
fn no_dns_leak_by_a_question_about_a_name_that_holds_a_secret() {
    let Some(project) = Project::new() else {
        return;
    };
    let observer = Answering(HostAnswer::Deny, Arc::default());
    let config = project.config().secret("TOKEN");
    let (harness, _) = project.harness(config, &[("TOKEN", "Decoy-Secret-Value")]);
    let session = harness.observer(observer.clone()).open().unwrap();
    for host in ["$TOKEN.a.test", "b.test"] {
        assert!(get(&session, host).contains("denied"));
    }
    session.end().unwrap();
    assert_eq!(
        *observer.1.lock().unwrap(),
        ["b.test:80", r#"denied ["b.test"]"#]
    );
}
