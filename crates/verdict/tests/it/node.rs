use std::collections::HashSet;

use stockade_verdict::{
    Authorized, Case, CheckStatus, Code, Digest, Node, Outcome, Rejection, Task, Verdict,
};

fn start(task: &Task) -> (Node, Authorized) {
    let node = Node::builder(task)
        .confirm_evidence(|path| path == "real.log")
        .start()
        .unwrap();
    let agent = node.inbox().authorize(node.token().expose()).unwrap();
    (node, agent)
}

#[test]
fn token_is_random_and_opens_only_its_own_node() {
    let nodes: Vec<Node> = (0..100).map(|_| start(&Task::new()).0).collect();
    let tokens: HashSet<&str> = nodes.iter().map(|node| node.token().expose()).collect();
    assert_eq!(tokens.len(), 100);
    let own = nodes[0].token().expose();
    assert_eq!(own.len(), 64);
    for wrong in [
        "",
        &own[..63],
        &format!("{own}0"),
        &format!("{}x", &own[..63]),
        nodes[1].token().expose(),
    ] {
        assert_eq!(
            nodes[0].inbox().authorize(wrong).unwrap_err(),
            Rejection::Unauthorized
        );
    }
}

#[test]
fn token_dies_when_the_node_ends_or_is_dropped() {
    for finish in [|node: Node| drop(node.end()), drop] {
        let (node, agent) = start(&Task::new());
        let (inbox, token) = (node.inbox(), node.token().expose().to_owned());
        finish(node);
        assert_eq!(
            inbox.authorize(&token).unwrap_err(),
            Rejection::Unauthorized
        );
        assert_eq!(
            agent.submit(Verdict::done("late")),
            Err(Rejection::Unauthorized)
        );
    }
}

#[test]
fn token_is_in_no_debug_output_or_record() {
    let (node, agent) = start(&Task::new());
    agent.submit(Verdict::done("ok")).unwrap();
    let token = node.token().expose().to_owned();
    let debug = format!("{node:?} {:?} {:?} {agent:?}", node.token(), node.inbox());
    assert!(!debug.contains(&token), "{debug}");
    assert!(!serde_json::to_string(&node.end()).unwrap().contains(&token));
}

#[test]
fn targets_not_assigned_are_rejected_and_the_verdict_can_be_corrected() {
    let (node, agent) = start(&Task::new().target("mine"));
    let mine = Verdict::done("ok").item("mine", true);
    assert_eq!(
        agent.submit(mine.clone().item("theirs", true)),
        Err(Rejection::UnassignedTarget("theirs".into()))
    );
    assert_eq!(
        agent.submit(mine.clone().item("mine", false)),
        Err(Rejection::RepeatedTarget("mine".into()))
    );
    agent.submit(mine.clone()).unwrap();
    let record = node.end();
    assert_eq!((record.verdict, record.conflict), (Some(mine), None));
}

#[test]
fn targets_two_differing_verdicts_are_inconclusive() {
    let task = Task::new().check("test");
    let pairs = [
        (Verdict::done("a"), Verdict::not_done("a")),
        (Verdict::not_done("a"), Verdict::done("a")),
        (Verdict::done("a"), Verdict::done("b")),
    ];
    for (first, second) in pairs {
        let (node, agent) = start(&task);
        agent.submit(first.clone()).unwrap();
        assert_eq!(agent.submit(second), Err(Rejection::Conflict));
        agent.submit(first).unwrap();
        let unsealed = Case::single(&task, Digest::of("tree"), node.end())
            .check("test", CheckStatus::Passed)
            .close()
            .unwrap_err();
        assert_eq!(
            (unsealed.outcome(), unsealed.reasons()[0].code),
            (Outcome::Inconclusive, Code::VerdictConflict)
        );
    }
}

#[test]
fn a_resent_verdict_is_no_conflict_in_any_order() {
    let (node, agent) = start(&Task::new().target("a").target("b"));
    agent
        .submit(Verdict::done("ok").item("a", true).item("b", false))
        .unwrap();
    agent
        .submit(Verdict::done("ok").item("b", false).item("a", true))
        .unwrap();
    assert_eq!(node.end().conflict, None);
}

#[test]
fn inconclusive_invented_evidence_is_no_verdict() {
    let task = Task::new().check("test");
    let (node, agent) = start(&task);
    let invented = Verdict::done("ok").cite("real.log").cite("invented.log");
    assert_eq!(
        agent.submit(invented),
        Err(Rejection::MissingEvidence("invented.log".into()))
    );
    let unsealed = Case::single(&task, Digest::of("tree"), node.end())
        .check("test", CheckStatus::Passed)
        .close()
        .unwrap_err();
    assert_eq!(unsealed.outcome(), Outcome::Inconclusive);

    let cited = Verdict::done("ok").cite("real.log");
    let (_node, agent) = start(&task);
    agent.submit(cited.clone()).unwrap();
    let confirms_nothing = Node::builder(&task).start().unwrap();
    let agent = confirms_nothing
        .inbox()
        .authorize(confirms_nothing.token().expose())
        .unwrap();
    assert_eq!(
        agent.submit(cited),
        Err(Rejection::MissingEvidence("real.log".into()))
    );
}

#[test]
fn closure_a_file_that_was_named_and_never_served_is_no_evidence() {
    let node = Node::builder(&Task::new())
        .serve_evidence("/w", |_| Ok(b"text".into()))
        .confirm_evidence(|path| path == "named")
        .start()
        .unwrap();
    let agent = node.inbox().authorize(node.token().expose()).unwrap();
    let verdict = Verdict::done("").cite("named").cite("read");
    assert_eq!(
        agent.submit(verdict.clone()),
        Err(Rejection::UnreadEvidence("read".into()))
    );
    agent.read_evidence("read").unwrap();
    agent.submit(verdict).unwrap();
    assert_eq!(node.end().verdict.unwrap().evidence, ["read"]);
}
