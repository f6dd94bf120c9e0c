//! Storing a failure as it is submitted, so that killing stockade cannot unsay it.

use std::sync::Arc;

use stockade_envguard::{Grants, Secret};
use stockade_mission::{Dispatch, Store};
use stockade_verdict::{Fault, FaultKind, NodeRecord, Token, Turn};

use super::bounds;
use super::run_context::RunContext;
use crate::agent::evidence_access::OnVerdict;
use crate::error::Result;

struct Witness {
    store: Store,
    dispatch: Dispatch,
    /// `None` while a login is lent, which may gain a value that only the turn's end shows.
    secrets: Option<Grants>,
}

/// What to call with each verdict of this dispatch.
pub(super) fn of(store: &Store, run_context: &RunContext, dispatch: &Dispatch) -> OnVerdict {
    let witness = Witness {
        store: store.clone(),
        dispatch: dispatch.clone(),
        secrets: (run_context.settings.options.login != Some(true))
            .then(|| run_context.grants.clone()),
    };
    let scope = run_context.settings.scope.clone();
    Arc::new(move |node, token| {
        if objects(&node)
            && let Err(error) = witness.keep(node, token)
        {
            scope.warning(format_args!(
                "a verdict cannot be stored until its turn ends: {error}"
            ));
        }
    })
}

impl Witness {
    fn keep(&self, mut node: NodeRecord, token: &Token) -> Result<()> {
        match self.secrets.clone() {
            Some(mut secrets) => {
                secrets.extend([Secret::new(token.expose())]);
                let secrets = secrets.redactor()?;
                node.redact(|text| bounds::clipped(&secrets.redact_str(text)));
            }
            None => node.redact(|_| "(not kept)".into()),
        }
        let mut turn = Turn::new(&self.dispatch.task().id, self.dispatch.tree(), node);
        let cut_short = Fault::new(FaultKind::Interrupted, "its run was cut short");
        turn.faults.push(cut_short);
        Ok(self.store.update(|mission| {
            mission.hold(&self.dispatch, turn);
            Ok(())
        })?)
    }
}

/// Whether an agent submitted anything but one verdict that clears the work.
pub(super) fn objects(node: &NodeRecord) -> bool {
    node.conflict.is_some()
        || node.verdict.as_ref().is_some_and(|verdict| {
            !verdict.done
                || verdict.attention.is_some()
                || verdict.items.iter().any(|item| !item.passed)
        })
}
