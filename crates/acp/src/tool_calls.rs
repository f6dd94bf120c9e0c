//! What the agent has said about its unfinished tool calls. A permission request may carry only an id.

use std::collections::VecDeque;

use crate::schema::{
    SessionId, SessionNotification, SessionUpdate, ToolCall, ToolCallId, ToolCallStatus,
};

const MAX_CALLS: usize = 256;
/// In parsed bytes of the frames that the calls came in.
const MAX_WEIGHT: usize = 4 << 20;

/// What the agent has said about its unfinished tool calls, within a bound.
#[derive(Debug, Default)]
pub struct ToolCalls {
    open: VecDeque<Open>,
    weight: usize,
}

#[derive(Debug)]
struct Open {
    session: SessionId,
    call: ToolCall,
    weight: usize,
}

impl ToolCalls {
    /// The oldest calls are forgotten whole, so a policy never sees one with a later change missing.
    pub fn observe(&mut self, note: &SessionNotification, frame_weight: usize) {
        let (call, weight) = match &note.update {
            SessionUpdate::ToolCall(call) => {
                self.remove(&note.session_id, &call.tool_call_id);
                if is_over(Some(call.status)) || frame_weight > MAX_WEIGHT {
                    return;
                }
                (call.clone(), frame_weight)
            }
            SessionUpdate::ToolCallUpdate(update) => {
                let Some(mut open) = self.remove(&note.session_id, &update.tool_call_id) else {
                    return;
                };
                if is_over(update.fields.status) || open.weight + frame_weight > MAX_WEIGHT {
                    return;
                }
                open.call.update(update.fields.clone());
                (open.call, open.weight + frame_weight)
            }
            _ => return,
        };
        self.weight += weight;
        self.open.push_back(Open {
            session: note.session_id.clone(),
            call,
            weight,
        });
        while self.open.len() > MAX_CALLS || self.weight > MAX_WEIGHT {
            self.weight -= self.open.pop_front().map_or(0, |oldest| oldest.weight);
        }
    }

    /// A call, and its weight.
    pub(crate) fn get(&self, session: &SessionId, id: &ToolCallId) -> Option<(&ToolCall, usize)> {
        self.position(session, id)
            .map(|index| (&self.open[index].call, self.open[index].weight))
    }

    fn position(&self, session: &SessionId, id: &ToolCallId) -> Option<usize> {
        self.open
            .iter()
            .rposition(|open| open.call.tool_call_id == *id && open.session == *session)
    }

    fn remove(&mut self, session: &SessionId, id: &ToolCallId) -> Option<Open> {
        let open = self.open.remove(self.position(session, id)?)?;
        self.weight -= open.weight;
        Some(open)
    }
}

fn is_over(status: Option<ToolCallStatus>) -> bool {
    matches!(
        status,
        Some(ToolCallStatus::Completed | ToolCallStatus::Failed)
    )
}
