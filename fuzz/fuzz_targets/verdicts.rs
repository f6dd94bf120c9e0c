//! A node and the closure rule against a model, then the receipt by a round trip and by tampering.
//!
//! Lines: `need CHECK`, `target ID`, `submit JSON`, `steal TOKEN`, `pass|fail|crash CHECK`, `fault`,
//! `frozen`, `edit OLD NEW` (in the envelope) and `forge OLD NEW` (in the statement, signed again).
#![no_main]

use std::collections::BTreeSet;
use std::io;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::pkcs8::EncodePublicKey;
use serde_json::{Value, json};
use stockade_fuzz::{halves, steps};
use stockade_verdict::receipt::{Level, PublicKey, Receipt, Run, Signer, Trust};
use stockade_verdict::{
    Case, CheckStatus, Code, Digest, Fault, FaultKind, Node, Outcome, Reason, Sealed, Task,
    Unsealed, Verdict,
};

libfuzzer_sys::fuzz_target!(|script: &str| {
    let values =
        |wanted| steps(script).filter_map(move |(verb, it)| (verb == wanted).then_some(it));
    let has = |verb| values(verb).next().is_some();
    let task = values("need").fold(Task::new(), Task::check);
    let task = values("target").fold(task, Task::target);
    let targets = BTreeSet::from_iter(values("target"));

    let node = Node::builder(&task).start().unwrap();
    assert!(values("steal").all(|token| node.inbox().authorize(token).is_err()));
    let inbox = node.inbox().authorize(node.token().expose()).unwrap();
    let mut claims = Vec::new();
    for verdict in values("submit").filter_map(|json| serde_json::from_str(json).ok()) {
        let claim = Claim::of(&verdict, &targets);
        let accepted =
            claim.is_some() && claims.first().is_none_or(|it| claim.as_ref() == Some(it));
        assert_eq!(inbox.submit(verdict).is_ok(), accepted);
        claims.extend(claim);
    }
    let tree = Digest::of("tree");
    let mut case = Case::single(&task, tree, node.end());
    assert!(inbox.submit(Verdict::done("late")).is_err());
    let crash = || Fault::new(FaultKind::Crash, "");
    for (verb, name) in steps(script) {
        match verb {
            "pass" => case = case.check(name, CheckStatus::Passed),
            "fail" => case = case.check(name, CheckStatus::Failed { code: 1 }),
            "crash" => case = case.check(name, CheckStatus::Faulted(crash())),
            "fault" => case.turns[0].faults.push(crash()),
            "frozen" => case
                .objections
                .push(Reason::new(Code::FrozenChanged, name).about(name)),
            _ => {}
        }
    }

    // The table in the documentation of `Case::close`.
    let claim = claims.first();
    let checked = has("need") && values("need").all(|name| values("pass").any(|it| it == name));
    let complete = |it: &Claim| it.items.len() == targets.len() && it.attention.is_none();
    let expected = if has("frozen") {
        Outcome::Failed
    } else if has("fault") || claims.iter().any(|other| Some(other) != claim) {
        Outcome::Inconclusive
    } else if has("fail") || claim.is_some_and(Claim::vetoes) {
        Outcome::Failed
    } else if checked && !has("crash") && claim.is_some_and(complete) {
        Outcome::Passed
    } else {
        Outcome::Inconclusive
    };
    let closed = case.close();
    let outcome = closed
        .as_ref()
        .map_or_else(Unsealed::outcome, |_| Outcome::Passed);
    assert_eq!(outcome, expected, "{closed:?}");

    let (edit, forgery) = (values("edit").next(), values("forge").next());
    if edit.or(forgery).is_some() {
        receipt(
            tree,
            &closed,
            outcome,
            edit.map(halves),
            forgery.map(halves),
        );
    }
});

/// What matters of a verdict that a node may take.
#[derive(PartialEq)]
struct Claim {
    done: bool,
    report: String,
    items: BTreeSet<(String, bool)>,
    attention: Option<String>,
}

impl Claim {
    fn of(verdict: &Verdict, targets: &BTreeSet<&str>) -> Option<Self> {
        let ids = BTreeSet::from_iter(verdict.items.iter().map(|item| &*item.id));
        let fits = ids.len() == verdict.items.len() && ids.is_subset(targets);
        (fits && verdict.evidence.is_empty()).then(|| Self {
            done: verdict.done,
            report: verdict.report.clone(),
            items: verdict
                .items
                .iter()
                .map(|it| (it.id.clone(), it.passed))
                .collect(),
            attention: verdict.attention.clone().filter(|it| !it.trim().is_empty()),
        })
    }

    fn vetoes(&self) -> bool {
        !self.done || self.items.iter().any(|(_, passed)| !passed)
    }
}

/// A fixed key, so that an input does the same on every run.
struct Key(ed25519_dalek::SigningKey, PublicKey);

static KEY: LazyLock<Key> = LazyLock::new(|| {
    let secret = ed25519_dalek::SigningKey::from_bytes(&[7; 32]);
    let pem = secret.verifying_key().to_public_key_pem(Default::default());
    Key(secret, PublicKey::from_pem(&pem.unwrap()).unwrap())
});

impl Signer for Key {
    fn public_key(&self) -> PublicKey {
        self.1.clone()
    }

    fn sign(&self, message: &[u8]) -> io::Result<[u8; 64]> {
        Ok(ed25519_dalek::Signer::sign(&self.0, message).to_bytes())
    }
}

fn receipt(
    tree: Digest,
    closed: &Result<Sealed, Unsealed>,
    outcome: Outcome,
    edit: Option<(&str, &str)>,
    forgery: Option<(&str, &str)>,
) {
    let trust = Trust::new()
        .key("key", KEY.public_key(), Level::Ci)
        .unwrap();
    let receipt = Receipt::new(Run::new("run"), closed).unwrap();
    let envelope = receipt.sign(&*KEY).unwrap();
    let verified = trust.verify(envelope.as_bytes()).unwrap();
    let case = closed.as_ref().map_or_else(Unsealed::case, Sealed::case);
    assert_eq!((verified.outcome(), verified.tree()), (outcome, tree));
    assert_eq!(verified.case(), case);

    if let Some((old, new)) = edit
        && let Ok(edited) = trust.verify(envelope.replacen(old, new, 1).as_bytes())
    {
        assert_eq!(edited.digest(), verified.digest());
    }
    let Some((old, new)) = forgery else { return };
    let mut envelope: Value = envelope.parse().unwrap();
    let statement = BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap());
    let statement = String::from_utf8(statement.unwrap()).unwrap();
    let forged = statement.replacen(old, new, 1);
    envelope["payload"] = BASE64_STANDARD.encode(&forged).into();
    let unsigned = trust.verify(envelope.to_string().as_bytes());
    assert_eq!(unsigned.is_ok(), forged == statement);

    // Even the key's holder cannot sign a pass that its own facts deny.
    let message = format!(
        "DSSEv1 28 application/vnd.in-toto+json {} {forged}",
        forged.len()
    );
    let signature = BASE64_STANDARD.encode(KEY.sign(message.as_bytes()).unwrap());
    envelope["signatures"] = json!([{"sig": signature}]);
    if let Ok(signed) = trust.verify(envelope.to_string().as_bytes()) {
        assert_eq!(signed.digest(), Digest::of(&forged));
        assert!(signed.outcome() != Outcome::Passed || signed.case().clone().close().is_ok());
    }
}
