use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use stockade_verdict::receipt::*;
use stockade_verdict::*;

pub(crate) fn tree() -> Digest {
    Digest::of("tree")
}

pub(crate) fn claimed(task: &Task) -> Case {
    let mut record = NodeRecord::default();
    record.verdict = Some(Verdict::done("all is well"));
    Case::single(task, tree(), record)
}

pub(crate) fn receipt(status: CheckStatus, run: Run) -> Receipt {
    Receipt::new(
        run,
        &claimed(&Task::new().check("test"))
            .check("test", status)
            .close(),
    )
    .unwrap()
}

pub(crate) fn trusting(key: &SigningKey, level: Level) -> Trust {
    Trust::new().key("mine", key.public_key(), level).unwrap()
}

fn statement(envelope: &str) -> Value {
    let envelope: Value = serde_json::from_str(envelope).unwrap();
    serde_json::from_slice(
        &STANDARD
            .decode(envelope["payload"].as_str().unwrap())
            .unwrap(),
    )
    .unwrap()
}

#[test]
fn a_receipt_changed_in_any_signed_byte_does_not_verify() {
    let key = SigningKey::generate().unwrap();
    let trust = trusting(&key, Level::Ci);
    let envelope = receipt(CheckStatus::Passed, Run::new("a"))
        .sign(&key)
        .unwrap();
    assert_eq!(
        trust.verify(envelope.as_bytes()).unwrap().outcome(),
        Outcome::Passed
    );
    let envelope: Value = serde_json::from_str(&envelope).unwrap();
    assert_eq!(
        envelope["signatures"][0]["keyid"],
        json!(key.public_key().id())
    );

    for field in ["/payload", "/signatures/0/sig"] {
        let bytes = STANDARD
            .decode(envelope.pointer(field).unwrap().as_str().unwrap())
            .unwrap();
        for at in 0..bytes.len() {
            let (mut changed, mut bytes) = (envelope.clone(), bytes.clone());
            bytes[at] ^= 1 << (at % 8);
            *changed.pointer_mut(field).unwrap() = STANDARD.encode(bytes).into();
            let error = trust.verify(changed.to_string().as_bytes()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BadSignature, "{field} at {at}");
        }
    }
    for (field, value) in [
        ("payloadType", json!("application/json")),
        ("signatures", json!([])),
    ] {
        let mut changed = envelope.clone();
        changed[field] = value;
        assert!(
            trust.verify(changed.to_string().as_bytes()).is_err(),
            "{field}"
        );
    }
    let error = trust
        .max_bytes(100)
        .verify(envelope.to_string().as_bytes())
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
}

#[test]
fn a_receipt_is_for_one_tree() {
    let (key, other) = (SigningKey::generate().unwrap(), Digest::of("another tree"));
    let closed = claimed(&Task::new().check("test"))
        .check("test", CheckStatus::Passed)
        .close();
    assert_eq!(
        Receipt::new(Run::new("a"), &Case::default().close())
            .unwrap_err()
            .kind(),
        ErrorKind::WrongTree
    );
    let envelope = Receipt::new(Run::new("a"), &closed)
        .unwrap()
        .sign(&key)
        .unwrap();
    let verified = trusting(&key, Level::Ci)
        .verify(envelope.as_bytes())
        .unwrap();
    verified.require(&Requirements::new().tree(tree())).unwrap();
    assert_eq!(
        verified
            .require(&Requirements::new().tree(other))
            .unwrap_err()
            .kind(),
        ErrorKind::WrongTree
    );
}

#[test]
fn a_signed_statement_must_be_ours_and_follow_from_its_facts() {
    let key = SigningKey::generate().unwrap();
    let failed = statement(
        &receipt(CheckStatus::Failed { code: 1 }, Run::new("a"))
            .sign(&key)
            .unwrap(),
    );
    let verify = |statement: &Value| {
        let (payload, kind) = (statement.to_string(), "application/vnd.in-toto+json");
        let signature = key
            .sign(format!("DSSEv1 {} {kind} {} {payload}", kind.len(), payload.len()).as_bytes())
            .unwrap();
        let envelope = json!({"payloadType": kind, "payload": STANDARD.encode(payload), "signatures": [{"sig": STANDARD.encode(signature)}]});
        trusting(&key, Level::Ci).verify(envelope.to_string().as_bytes())
    };
    assert_eq!(verify(&failed).unwrap().outcome(), Outcome::Failed);
    for tree in [Value::Null, json!(Digest::of("another tree"))] {
        let mut edited = failed.clone();
        edited["predicate"]["case"]["tree"] = tree;
        assert_eq!(verify(&edited).unwrap_err().kind(), ErrorKind::WrongTree);
    }
    for (field, value) in [
        ("/predicate/outcome", "passed"),
        ("/predicateType", "urn:other"),
        ("/_type", "urn:other"),
    ] {
        let mut edited = failed.clone();
        *edited.pointer_mut(field).unwrap() = value.into();
        assert_eq!(
            verify(&edited).unwrap_err().kind(),
            ErrorKind::Malformed,
            "{field}"
        );
    }
}

#[test]
fn a_signer_whose_signature_is_wrong_gives_no_receipt() {
    struct Mismatched(SigningKey, SigningKey);
    impl Signer for Mismatched {
        fn public_key(&self) -> PublicKey {
            self.0.public_key()
        }
        fn sign(&self, message: &[u8]) -> std::io::Result<[u8; 64]> {
            self.1.sign(message)
        }
    }
    let signer = Mismatched(
        SigningKey::generate().unwrap(),
        SigningKey::generate().unwrap(),
    );
    assert_eq!(
        receipt(CheckStatus::Passed, Run::new("a"))
            .sign(&signer)
            .unwrap_err()
            .kind(),
        ErrorKind::Signer
    );
}

#[test]
fn requirements_hold_for_every_sandbox() {
    let key = SigningKey::generate().unwrap();
    let unmet = |sandboxes: &[Confinement], required: Requirements| {
        let mut run = Run::new("a");
        run.sandboxes = sandboxes.to_vec();
        let envelope = receipt(CheckStatus::Passed, run).sign(&key).unwrap();
        let verified = trusting(&key, Level::Ci)
            .verify(envelope.as_bytes())
            .unwrap();
        verified.require(&required).err().map(|error| error.kind())
    };
    let mixed = [
        Confinement::new("agent", "native", ["seccomp", "init"]),
        Confinement::new("test", "landlock", ["seccomp"]),
    ];
    let any = Requirements::new;
    assert_eq!(
        unmet(
            &mixed,
            any().backend("native").backend("landlock").layer("seccomp")
        ),
        None
    );
    assert_eq!(
        unmet(&mixed, any().backend("native")),
        Some(ErrorKind::Backend)
    );
    assert_eq!(unmet(&mixed, any().layer("init")), Some(ErrorKind::Layer));
    assert_eq!(
        unmet(&[], any().backend("native")),
        Some(ErrorKind::Backend)
    );
    assert_eq!(unmet(&[], any().layer("seccomp")), Some(ErrorKind::Layer));
}

/// A failed run that has `text` in every field of free text.
fn full(text: &str) -> Receipt {
    let task = Task::new()
        .check(text)
        .target(text)
        .differential(text, Expect::Fix);
    let node = Node::builder(&task)
        .serve_evidence("/w", |_| Ok(Vec::new()))
        .start()
        .unwrap();
    let agent = node.inbox().authorize(node.token().expose()).unwrap();
    agent.read_evidence(text).unwrap();
    let mut verdict = Verdict::done(text).item(text, false).cite(text);
    verdict.attention = Some(text.into());
    agent.submit(verdict).unwrap();
    agent.submit(Verdict::not_done(text)).unwrap_err();
    let fault = Fault::new(FaultKind::Crash, text);
    let runs = Comparison::new(text)
        .before(CheckStatus::Failed { code: 1 }, tree())
        .after(CheckStatus::Passed, tree());
    let mut case =
        Case::single(&task, tree(), node.end()).check(text, CheckStatus::Faulted(fault.clone()));
    case.turns[0].faults.push(fault);
    case.objections
        .push(Reason::new(Code::FrozenChanged, text).about(text));
    case.comparisons.push(runs);

    let (mut run, some, list) = (Run::new(text), Some(text.to_owned()), vec![text.to_owned()]);
    (run.label, run.prompt, run.plan, run.start_tree) =
        (some.clone(), Some(tree()), Some(tree()), Some(tree()));
    run.agents.push(Agent::new(text, some.clone(), some));
    run.usage.push(Default::default());
    run.usage[0].model = text.into();
    run.sandboxes
        .push(Confinement::new(text, "native", ["seccomp"]));
    run.artifacts.push(Artifact::new(text, "patch"));
    run.changed = vec![stockade_verdict::receipt::ChangedPath::new(
        text,
        Some(tree()),
    )];
    run.policy = json!({"status": text, "env": {text: [text]}});
    run.ignore_rules = json!({"folders": {text: text}});
    for field in [
        &mut run.unverified,
        &mut run.frozen,
        &mut run.setup,
        &mut run.withheld,
        &mut run.test_edits,
        &mut run.runner_edits,
    ] {
        field.clone_from(&list);
    }
    Receipt::new(run, &case.close()).unwrap()
}

#[test]
fn the_predicate_matches_its_schema() {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler
        .add_resource(
            PREDICATE_TYPE,
            serde_json::from_str(PREDICATE_SCHEMA).unwrap(),
        )
        .unwrap();
    let schema = compiler.compile(PREDICATE_TYPE, &mut schemas).unwrap();
    let key = SigningKey::generate().unwrap();
    for receipt in [full("text"), receipt(CheckStatus::Passed, Run::new("a"))] {
        let mut predicate = statement(&receipt.sign(&key).unwrap())["predicate"].take();
        schemas
            .validate(&predicate, schema)
            .unwrap_or_else(|error| panic!("{error:#}"));
        predicate["case"]["tree"] = "not a digest".into();
        assert!(schemas.validate(&predicate, schema).is_err());
    }
}

#[test]
fn redaction_reaches_all_free_text_and_spares_digests_and_codes() {
    let key = SigningKey::generate().unwrap();
    let redacted = full("hunter2")
        .redact(|text| text.replace("hunter2", "[gone]"))
        .unwrap();
    let text = statement(&redacted.sign(&key).unwrap()).to_string();
    assert!(
        !text.contains("hunter2") && text.contains("[gone]"),
        "{text}"
    );

    for (receipt, outcome) in [
        (full("e"), Outcome::Failed),
        (receipt(CheckStatus::Passed, Run::new("a")), Outcome::Passed),
    ] {
        let envelope = receipt
            .redact(|text| text.replace(['e', 'a', 'i'], "*"))
            .unwrap()
            .sign(&key)
            .unwrap();
        let verified = trusting(&key, Level::Ci)
            .verify(envelope.as_bytes())
            .unwrap();
        assert_eq!((verified.outcome(), verified.tree()), (outcome, tree()));
    }
}

#[test]
fn the_limit_on_signing_can_be_set() {
    let key = SigningKey::generate().unwrap();
    let receipt = receipt(CheckStatus::Passed, Run::new("a"));
    let size = receipt.sign(&key).unwrap().len();
    assert_eq!(receipt.sign_up_to(&key, size).unwrap().len(), size);
    let error = receipt.sign_up_to(&key, size - 1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
}

#[test]
fn the_subjects_digest_has_a_name_of_its_own() {
    let receipt = receipt(CheckStatus::Passed, Run::new("run"));
    let envelope = receipt.sign(&SigningKey::generate().unwrap()).unwrap();
    assert_eq!(
        statement(&envelope)["subject"],
        json!([{"name": "stockade-tree-v1", "digest": {"stockadeTreeV1": tree()}}])
    );
}
