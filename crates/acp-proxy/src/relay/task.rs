//! The I/O behind an agent's requests. It runs in jobs, never in the relay itself.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Outcome;
use super::screens::Output;
use crate::{Profile, layout};
use stockade_acp::connection::Call;
use stockade_acp::permission::{Decision, Ground, Request};
use stockade_acp::schema::{self, ReadTextFileRequest, WriteTextFileRequest};
use stockade_acp::service;
use stockade_acp::{HostFile, ServiceError, Terminal};

pub(super) type Then = Box<dyn FnOnce(Outcome) -> Next + Send>;

/// What comes of a job.
pub(super) enum Next {
    Answer(Outcome),
    /// An answer, with the id of the terminal that it made.
    Created(Outcome, String, Arc<dyn Terminal>),
    /// An answer, and the output of the terminal that it is about.
    Show(Outcome, Output),
    /// The output of running terminals, which no request asked for.
    Looked(Vec<Output>),
    /// A request to the editor. Without a `Then`, its answer is the agent's.
    Editor(String, Value, Option<Then>),
    Nothing,
}

/// What a job needs to serve one call.
pub(super) struct Task {
    pub(super) profile: Arc<Profile>,
    /// For the editor: a permission request's parameters, or else just the conversation's id.
    pub(super) params: Value,
    pub(super) editor_reads: bool,
    pub(super) max_terminals: usize,
}

impl Task {
    pub(super) fn run(self, call: Call) -> Next {
        let terminal = match call {
            Call::Permission(request) => return self.permission(*request),
            Call::Read(request) => return self.read(request),
            Call::Write(request) => return self.write(request),
            Call::CreateTerminal(_) => return self.create_terminal(call),
            Call::TerminalOutput(ref request) => request.terminal_id.clone(),
            Call::WaitForTerminal(ref request) => request.terminal_id.clone(),
            Call::ReleaseTerminal(ref request) => request.terminal_id.clone(),
            _ => return Next::Answer(self.serve(call)),
        };
        let open = self.profile.services.terminal(call.session(), &terminal);
        let outcome = self.serve(call);
        match open {
            Ok(open) => {
                let output = Output::of(terminal.to_string(), &*open, &self.profile);
                Next::Show(outcome, output)
            }
            Err(_) => Next::Answer(outcome),
        }
    }

    fn create_terminal(&self, call: Call) -> Next {
        let session = call.session().clone();
        let outcome = self.serve(call);
        let id = outcome
            .as_ref()
            .ok()
            .and_then(|it| it["terminalId"].as_str());
        let id = schema::TerminalId::new(id.unwrap_or_default());
        match self.profile.services.terminal(&session, &id) {
            Ok(terminal) => Next::Created(outcome, id.to_string(), terminal),
            Err(_) => Next::Answer(outcome),
        }
    }

    fn serve(&self, call: Call) -> Outcome {
        self.profile
            .services
            .serve(call, self.max_terminals)
            .map_err(|why| json!(why))
    }

    fn permission(self, request: Request) -> Next {
        let profile = self.profile;
        let mut params = self.params;
        if let Some(decision) = profile
            .policy
            .as_ref()
            .and_then(|policy| policy.screen(&request))
        {
            return Next::Answer(Ok(json!(request.answer(decision))));
        }
        let just_once = profile.must_keep_asking();
        if just_once && let Some(Value::Array(options)) = params.get_mut("options") {
            options.retain(|option| option["kind"] != "allow_always");
        }
        let then = move |outcome: Outcome| {
            let chosen = outcome
                .as_ref()
                .ok()
                .and_then(|answer| answer["outcome"]["optionId"].as_str());
            let decision = request.meaning(chosen);
            if let Some(policy) = &profile.policy {
                policy.record(&request, decision, Ground::Person);
            }
            if just_once && decision == Decision::Allow {
                return Next::Answer(Ok(json!(request.answer(decision))));
            }
            Next::Answer(outcome)
        };
        Next::Editor(
            "session/request_permission".into(),
            params,
            Some(Box::new(then)),
        )
    }

    fn on_host(&self, path: &std::path::Path) -> Option<HostFile> {
        self.profile
            .services
            .files
            .as_ref()?
            .on_host(service::absolute(path).ok()?)
    }

    fn saved(&self, path: &std::path::Path) -> Option<String> {
        self.profile.services.files.as_ref()?.read(path).ok()
    }

    /// The editor opens the path outside the sandbox, where a link that the agent swaps in would lead anywhere. So
    /// its text is used only if nothing on the path changed meanwhile.
    fn read(self, request: ReadTextFileRequest) -> Next {
        let before = self
            .editor_reads
            .then(|| self.on_host(&request.path))
            .flatten();
        let from_disk = self.serve(Call::Read(request.clone()));
        let Some(before) = before.filter(|_| from_disk.is_ok()) else {
            return Next::Answer(from_disk);
        };
        let params = json!({ "sessionId": self.params["sessionId"], "path": before.path() });
        let then = move |outcome: Outcome| {
            let text = outcome
                .as_ref()
                .ok()
                .and_then(|answer| answer["content"].as_str());
            let (buffers, saved) = (&self.profile.buffers, self.saved(&request.path));
            let usable = buffers.accept(&before, self.on_host(&request.path).as_ref(), text);
            let Some((text, saved)) = text.filter(|_| usable).zip(saved) else {
                return Next::Answer(self.serve(Call::Read(request)));
            };
            let content = layout::like(&saved, text);
            Next::Answer(Ok(
                json!({ "content": service::lines(content, request.line, request.limit) }),
            ))
        };
        Next::Editor("fs/read_text_file".into(), params, Some(Box::new(then)))
    }

    fn write(self, mut request: WriteTextFileRequest) -> Next {
        let Some(files) = &self.profile.services.files else {
            return Next::Answer(self.serve(Call::Write(request)));
        };
        let refused = |why: ServiceError| Next::Answer(Err(json!(schema::Error::from(why))));
        let target =
            match service::absolute(&request.path).and_then(|path| files.write_target(path)) {
                Ok(target) => target,
                Err(why) => return refused(why),
            };
        if let Some(saved) = self.saved(&request.path) {
            request.content = layout::like(&saved, &request.content);
        }
        if let Err(why) = files.write(&request.path, &request.content) {
            return refused(why);
        }
        if let Some(path) = target {
            self.profile.buffers.wrote(&path, &request.content);
        }
        Next::Answer(Ok(json!({})))
    }
}
