//! Admitting, withdrawing and answering the agent's requests.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;
use serde_json::value::RawValue;

use super::{Call, Connection, Event, Responder, Served};
use crate::Result;
use crate::message::{self, rpc_error};
use crate::schema::{self, ErrorCode, RequestId};

impl Connection {
    pub(super) fn call(
        &mut self,
        id: RequestId,
        method: &str,
        params: &RawValue,
        weight: usize,
    ) -> Result<Option<Event>> {
        let call = match self.admit(method, params, weight) {
            Ok(call) => call,
            Err(error) => return self.answer(&id, &Err::<(), _>(error)).map(|()| None),
        };
        let (session, answered) = match &call {
            Call::Permission(request) => (Some(request.session().clone()), request.withdrawal()),
            _ => (None, Arc::default()),
        };
        if let Some(session) = &session
            && self
                .sent
                .values()
                .any(|sent| sent.cancelled && sent.is_turn_of(session))
        {
            return self.answer(&id, &Ok(permission_cancelled())).map(|()| None);
        }
        self.serial += 1;
        let (key, weight) = (self.serial.unsigned_abs(), weight + call.joined_weight());
        let served = Served {
            id,
            session,
            weight,
            answered,
        };
        self.served.insert(key, served);
        Ok(Some(Event::Call(Responder(key), call)))
    }

    fn admit(&self, method: &str, params: &RawValue, weight: usize) -> Result<Call, schema::Error> {
        let weight = weight
            + self
                .served
                .values()
                .map(|served| served.weight)
                .sum::<usize>();
        if self.served.len() >= self.limits.calls || weight > self.limits.backlog() {
            return Err(rpc_error(
                ErrorCode::InternalError,
                "too many requests at once; wait for an answer",
            ));
        }
        let call = Call::parse(method, params, &self.tool_calls)?;
        if !self.sessions.contains_key(call.session()) {
            return Err(rpc_error(ErrorCode::InvalidParams, "no such session"));
        }
        Ok(call)
    }

    pub(super) fn withdraw(&mut self, chosen: impl Fn(&Served) -> bool) -> Result<()> {
        let open = self
            .served
            .values()
            .filter(|served| chosen(served) && !served.answered.swap(true, Ordering::Relaxed));
        let open: Vec<_> = open
            .map(|served| (served.id.clone(), served.session.is_some()))
            .collect();
        open.into_iter().try_for_each(|(id, is_permission)| {
            let cancelled = || rpc_error(ErrorCode::RequestCancelled, "cancelled");
            self.answer(
                &id,
                &is_permission
                    .then(permission_cancelled)
                    .ok_or_else(cancelled),
            )
        })
    }

    pub(super) fn answer(
        &mut self,
        id: &RequestId,
        result: &Result<impl Serialize, schema::Error>,
    ) -> Result<()> {
        self.queue(message::answer(id, result, &self.limits)?)
    }
}

fn permission_cancelled() -> schema::RequestPermissionResponse {
    schema::RequestPermissionResponse::new(schema::RequestPermissionOutcome::Cancelled)
}
