//! The calls that join two libraries, as a framework makes them.

use std::fs;

use stockade_changes::{NoSecrets, StageOptions, Store};
use stockade_harness::{facts, refuse_visible_key};
use stockade_sandbox::{Host, Policy, Sandbox};
use stockade_verdict::receipt::ErrorKind;
use stockade_verdict::{Case, CheckStatus, Code, NodeRecord, Task, Verdict};

#[test]
fn a_candidate_brings_its_objections_to_the_case() {
    let (project, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = Store::open(state.path()).unwrap();
    let closed = |edited: &str| {
        let options = StageOptions::new().frozen(["exam"]);
        let mut stage = store.stage(project.path(), options).unwrap();
        fs::write(stage.mounts().unwrap().source.join(edited), "new").unwrap();
        let candidate = stage.seal(&NoSecrets).unwrap();
        let mut node = NodeRecord::default();
        node.verdict = Some(Verdict::done(""));
        let mut case = Case::single(&Task::new().check("test"), candidate.digest, node);
        case.objections
            .extend(candidate.objections.iter().map(facts::objection_reason));
        let closed = case.check("test", CheckStatus::Passed).close();
        closed.map(|sealed| assert_eq!(sealed.case().tree, Some(candidate.digest)))
    };
    closed("notes").unwrap();
    assert_eq!(
        closed("exam").unwrap_err().reasons()[0].code,
        Code::FrozenChanged
    );
}

#[test]
fn a_key_in_the_staged_copy_is_exposed() {
    let [project, copy, elsewhere] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let mut policy = Policy::new(project.path());
    policy.source = Some(copy.path().into());
    let host = Host::new(project.path(), [("PATH", "/usr/bin")]);
    let judged = |folder: &tempfile::TempDir| {
        let key = folder.path().join("key");
        fs::write(&key, "decoy").unwrap();
        refuse_visible_key(&key, &policy, &host)
    };
    judged(&elsewhere).unwrap();
    let error = judged(&copy).unwrap_err();
    assert!(error.kind() == ErrorKind::Exposed && error.is_refusal());
}

#[test]
fn each_library_tells_a_refusal_from_a_fault() {
    let missing = || std::io::Error::from(std::io::ErrorKind::NotFound);
    let mut policy = Policy::default();
    policy.limits.pids = Some(0);
    let refusals = [
        Sandbox::start(&policy).unwrap_err().is_refusal(),
        "nobody"
            .parse::<stockade_agents::Provider>()
            .unwrap_err()
            .is_refusal(),
        "a b"
            .parse::<stockade_egress::HostRule>()
            .unwrap_err()
            .is_refusal(),
        stockade_mission::Error::Refused(String::new()).is_refusal(),
        stockade_acp::Framer::new(1)
            .push(b"{}", |_| Ok(()))
            .unwrap_err()
            .is_refusal(),
    ];
    assert_eq!(refusals, [true; 5]);
    let faults = [
        stockade_mission::Error::Unreadable(String::new(), missing()).is_refusal(),
        stockade_acp::Error::from(missing()).is_refusal(),
        stockade_verdict::receipt::PublicKey::read("/missing/key")
            .unwrap_err()
            .is_refusal(),
    ];
    assert_eq!(faults, [false; 3]);
}
