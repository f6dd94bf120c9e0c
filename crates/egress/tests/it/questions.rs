//! Hosts that are allowed on the spot.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use stockade_egress::{Egress, HostRules, Limits, Permit};

use crate::denials::except;
use crate::support::*;

/// Answers by the first label of the host, and notes each question.
fn answering(rules: HostRules, asked: &Notes) -> Egress {
    let asked = asked.clone();
    Egress::new(rules).on_question(move |question| {
        let name = question.name.as_ref().map(|name| format!(" for {name}"));
        asked.add(format!("{}{}", question.target, name.unwrap_or_default()));
        match question.target.host().split('.').next() {
            Some("once") => Permit::Once,
            Some("always" | "10") => Permit::Always,
            Some("panic") => panic!("no answer"),
            _ => Permit::Never,
        }
    })
}

#[test]
fn no_dns_leak_before_an_answer_allows_the_name() {
    let (origin, world, asked) = (Origin::answering(OK), World::default(), Notes::default());
    let egress = answering(rules(""), &asked);
    let (running, proxy) = start(world.around(egress, &origin, |_, _| PUBLIC));
    for (host, expected) in [("never", "403"), ("once", "200"), ("always", "200")] {
        for _ in 0..2 {
            let answer = tunnel(proxy, &format!("{host}.test:443"));
            assert_eq!(status(&answer), expected, "{host}");
        }
    }
    assert_eq!(status(&tunnel(proxy, "panic.test:443")), "403");
    assert!(ask(proxy, "GET http://always.test/ HTTP/1.1\r\n\r\n").ends_with("hello"));
    assert_eq!(
        asked.all().join(" "),
        "never.test:443 once.test:443 once.test:443 always.test:443 panic.test:443 always.test:80"
    );
    assert_eq!(
        world.lookups.all().join(" "),
        "once.test once.test always.test always.test always.test"
    );
    let report = running.finish();
    assert!(report.decisions[0].fix.is_some());
    assert_eq!(report.decisions[1].reason, "an answer");
}

#[test]
fn egress_answers_override_neither_denials_nor_address_checks() {
    let (origin, world, asked) = (Origin::answering(OK), World::default(), Notes::default());
    let egress = answering(except("", "always.bad.test 10.0.0.9"), &asked);
    let dns = |name: &str, _| match name {
        "always.alias.test" => "10.0.0.9",
        "always.metadata.test" => "169.254.169.254",
        _ => "10.0.0.5",
    };
    let (_running, proxy) = start(world.around(egress, &origin, dns));
    for (host, expected) in [
        ("bad", "403"),
        ("alias", "403"),
        ("metadata", "403"),
        ("wiki", "200"),
    ] {
        let answer = tunnel(proxy, &format!("always.{host}.test:443"));
        assert_eq!(status(&answer), expected, "{host}");
    }
    assert_eq!(
        asked.all(),
        [
            "always.alias.test:443",
            "always.metadata.test:443",
            "169.254.169.254:443 for always.metadata.test:443",
            "always.wiki.test:443",
            "10.0.0.5:443 for always.wiki.test:443"
        ]
    );
    assert_eq!(world.dials.all(), ["10.0.0.5:443"]);
}

#[test]
fn a_question_holds_up_only_its_own_connections_and_ends_with_the_run() {
    let (tell, questions) = mpsc::channel();
    let (answer, answers) = mpsc::channel();
    let answers = Mutex::new(answers);
    let egress = Egress::new(rules("ok.test")).on_question(move |question| {
        tell.send(question.clone()).unwrap();
        answers.lock().unwrap().recv().unwrap_or(Permit::Never)
    });
    let origin = Origin::answering(OK);
    let (running, proxy) = start(World::default().around(egress, &origin, |_, _| PUBLIC));
    let next = || questions.recv_timeout(Duration::from_secs(60)).unwrap();
    let connect = |host| format!("CONNECT {host}:443 HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n");

    let waiting = [(); 3].map(|()| send(proxy, &connect("new.test")));
    assert!(!next().is_withdrawn());
    assert!(tunnel(proxy, "ok.test:443").ends_with("hello"));
    answer.send(Permit::Always).unwrap();
    for stream in waiting {
        assert!(rest(stream).ends_with("hello"));
    }

    let _last = send(proxy, &connect("last.test"));
    let question = next();
    assert_eq!(question.target.host(), "last.test");
    let report = running.finish();
    assert!(question.is_withdrawn());
    let denied = report.denials().map(|denial| denial.target.as_deref());
    assert_eq!(Vec::from_iter(denied), [Some("last.test:443")]);
}

#[test]
fn egress_bounds_the_answers_that_it_keeps() {
    let (mut limits, asked) = (Limits::default(), Notes::default());
    limits.decisions = 2;
    let egress = answering(rules(""), &asked).limits(limits);
    let origin = Origin::answering(OK);
    let (_running, proxy) = start(World::default().around(egress, &origin, |_, _| PUBLIC));
    for host in ["a", "b", "always"] {
        assert_eq!(status(&tunnel(proxy, &format!("{host}.test:443"))), "403");
    }
    assert_eq!(asked.all().len(), 2);
}
