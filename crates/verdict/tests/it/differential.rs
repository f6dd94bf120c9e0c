use stockade_verdict::*;

use crate::receipt::claimed;

/// Each letter is a run: `p` passes, `f` and `g` fail with two codes, `t` times out, and `P` passes elsewhere.
fn runs(before: &str, after: &str) -> Comparison {
    let trial = |letter| {
        let status = match letter {
            'p' | 'P' => CheckStatus::Passed,
            'f' => CheckStatus::Failed { code: 1 },
            'g' => CheckStatus::Failed { code: 127 },
            _ => CheckStatus::Faulted(Fault::new(FaultKind::Timeout, "")),
        };
        (status, Digest::of([u8::from(letter == 'P')]))
    };
    let runs = before
        .chars()
        .map(trial)
        .fold(Comparison::new("t"), |runs, (status, place)| {
            runs.before(status, place)
        });
    after
        .chars()
        .map(trial)
        .fold(runs, |runs, (status, place)| runs.after(status, place))
}

fn compared(expect: Expect, before: &str, after: &str) -> Case {
    let mut case = claimed(&Task::new().differential("t", expect));
    case.comparisons.push(runs(before, after));
    case
}

fn decide(expect: Expect, before: &str, after: &str) -> Result<Sealed, Unsealed> {
    compared(expect, before, after).close()
}

#[test]
fn differential_needs_three_agreeing_runs_on_each_tree_in_one_environment() {
    use {Expect::*, Outcome::*};
    decide(Fix, "fff", "ppp").unwrap();
    decide(Regression, "pppp", "fff").unwrap();
    for (expect, before, after, outcome, code) in [
        (Fix, "ff", "ppp", Inconclusive, "runs-incomparable"),
        (Fix, "fff", "pp", Inconclusive, "runs-incomparable"),
        (Fix, "", "", Inconclusive, "runs-incomparable"),
        (Fix, "fff", "PPP", Inconclusive, "runs-incomparable"),
        (Fix, "ffp", "ppp", Inconclusive, "runs-disagree"),
        (Fix, "ffg", "ppp", Inconclusive, "runs-disagree"),
        (Fix, "fff", "pppf", Inconclusive, "runs-disagree"),
        (Fix, "ttt", "ppp", Inconclusive, "check-faulted"),
        (Regression, "ppp", "ttt", Inconclusive, "check-faulted"),
        (Fix, "ppp", "ppp", Failed, "baseline-mismatch"),
        (Fix, "fff", "fff", Failed, "check-failed"),
        (Fix, "ppp", "fff", Failed, "regression"),
        (Regression, "ppp", "ppp", Failed, "not-reproduced"),
        (Regression, "fff", "fff", Failed, "baseline-mismatch"),
    ] {
        let unsealed = decide(expect, before, after).unwrap_err();
        assert_eq!(
            (unsealed.outcome(), unsealed.reasons()[0].code.as_str()),
            (outcome, code),
            "{before} {after}"
        );
    }
    let plain = claimed(&Task::new().differential("t", Fix))
        .check("t", CheckStatus::Passed)
        .close();
    assert_eq!(plain.unwrap_err().reasons()[0].code, Code::CheckNotRun);
}

#[cfg(feature = "trust-file")]
#[test]
fn differential_acting_needs_an_external_signer_and_a_review_bound_by_hash() {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use stockade_verdict::receipt::*;

    let (folder, key) = (
        tempfile::tempdir().unwrap(),
        SigningKey::generate().unwrap(),
    );
    let nowhere = Exposed::new([""; 0]);
    let refusal = |closed: &Result<Sealed, Unsealed>,
                   level,
                   action,
                   review: Option<&str>,
                   exposed: &Exposed| {
        let envelope = Receipt::new(Run::new("a"), closed)
            .unwrap()
            .sign(&key)
            .unwrap();
        let trust = crate::receipt::trusting(&key, level).reviews(folder.path());
        let verified = trust.verify(envelope.as_bytes()).unwrap();
        let path = folder.path().join(format!("{}.toml", verified.digest()));
        review.iter().for_each(|text| {
            fs::write(&path, text.replace("OURS", &verified.digest().to_string())).unwrap()
        });
        let authority = trust.authorize(&verified, action, exposed);
        let _ = fs::remove_file(path);
        authority.err().map(|error| error.kind())
    };
    let review = Some("receipt = 'OURS'\nactions = ['block', 'confirm-defect']");
    let copied = format!(
        "receipt = '{}'\nactions = ['block']",
        Digest::of("another receipt")
    );
    let regressed = decide(Expect::Regression, "ppp", "fff");
    let (fixed, flaky) = (
        decide(Expect::Fix, "fff", "ppp"),
        decide(Expect::Regression, "ppp", "ffp"),
    );
    let mut rigged = compared(Expect::Regression, "ppp", "fff");
    rigged
        .objections
        .push(Reason::new(Code::FrozenChanged, "tests/t"));
    let rigged = rigged.close();

    use {
        Action::*,
        ErrorKind::{NoDifference, Unreviewed},
    };
    let external = Level::SeparateUser;
    assert_eq!(refusal(&regressed, external, Block, review, &nowhere), None);
    assert_eq!(
        refusal(&fixed, external, ConfirmDefect, review, &nowhere),
        None
    );
    for closed in [&fixed, &flaky, &rigged] {
        assert_eq!(
            refusal(closed, external, Block, review, &nowhere),
            Some(NoDifference)
        );
    }
    assert_eq!(
        refusal(&regressed, Level::SameUser, Block, review, &nowhere),
        Some(ErrorKind::Level)
    );
    assert_eq!(
        refusal(&regressed, external, Block, None, &nowhere),
        Some(Unreviewed)
    );
    assert_eq!(
        refusal(&regressed, external, Block, Some(&copied), &nowhere),
        Some(Unreviewed)
    );
    assert_eq!(
        refusal(&regressed, external, RequestRepair, review, &nowhere),
        Some(Unreviewed)
    );
    assert_eq!(
        refusal(
            &regressed,
            external,
            Block,
            review,
            &Exposed::new([folder.path()])
        ),
        Some(ErrorKind::Exposed)
    );
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    assert_eq!(
        refusal(&regressed, external, Block, review, &nowhere),
        Some(ErrorKind::Exposed)
    );
}
