use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::outbox::Outbox;
use super::relay::{Action, AgentId, Job, Placement, Relay};
use super::{Agent, LaunchError, Launcher, Notifier, Site};
use crate::lock;
use stockade_acp::wire::read_frames;
use stockade_acp::{Canceller, Error, Limits, Result};

const TICK: Duration = Duration::from_millis(50);

/// How often the editor is shown what running terminals have printed.
const REFRESH: Duration = Duration::from_millis(250);

/// The longest wait for an agent to save its history and exit, once its input is closed.
const FAREWELL: Duration = Duration::from_secs(2);

/// The blocking driver of the proxy.
#[derive(derive_more::Debug)]
#[must_use]
#[debug("Proxy {{ limits: {limits:?}, .. }}")]
pub struct Proxy {
    launcher: Box<dyn Launcher>,
    limits: Limits,
    canceller: Canceller,
}

struct Shared {
    launcher: Box<dyn Launcher>,
    limits: Limits,
    editor: Outbox,
    state: Mutex<State>,
}

struct State {
    relay: Relay,
    agents: HashMap<AgentId, Arc<Line>>,
    supervisors: Vec<JoinHandle<()>>,
    closed: bool,
}

/// The driver's hold on one agent.
struct Line {
    outbox: Outbox,
    bulky: Mutex<()>,
    news: Sender<News>,
}

enum News {
    Stop,
    OutputEnded(Error),
}

impl Proxy {
    /// A proxy whose agents come from `launcher`, with the default [`Limits`].
    pub fn new(launcher: impl Launcher) -> Self {
        Self {
            launcher: Box::new(launcher),
            limits: Limits::default(),
            canceller: Canceller::new(),
        }
    }

    /// Replaces the default limits, which hold for each agent.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Lets another thread end [`serve`](Self::serve): on a signal, say.
    pub fn canceller(self, canceller: &Canceller) -> Self {
        Self {
            canceller: canceller.clone(),
            ..self
        }
    }

    /// Serves the editor until it hangs up, then ends every agent and returns once each
    /// [`on_end`](Agent::on_end) has run. An agent's failure goes to the editor, and does not end the proxy.
    ///
    /// # Errors
    /// The connection to the editor broke, or a frame of the editor's was over the limit.
    pub fn serve(
        self,
        from_editor: impl Read + Send + 'static,
        to_editor: impl Write + Send + 'static,
    ) -> Result<()> {
        let Self {
            launcher,
            limits,
            canceller,
        } = self;
        let relay = Relay::new(limits, launcher.fixed_workspace());
        let state = Mutex::new(State {
            relay,
            agents: HashMap::new(),
            supervisors: Vec::new(),
            closed: false,
        });
        let shared = Arc::new(Shared {
            launcher,
            limits,
            editor: Outbox::default(),
            state,
        });
        let (over, is_over) = mpsc::channel();
        let (writer, broke) = (shared.clone(), over.clone());
        spawn("acp-editor-write", move || {
            match writer.editor.pump(to_editor) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                    drop(broke.send(Err(error.into())))
                }
                _ => drop(broke.send(Ok(()))),
            }
        })?;
        let reader = shared.clone();
        let reading = spawn("acp-editor-read", move || {
            let panicked = |_| Err(Error::Usage("the launcher panicked".into()));
            let read = catch_unwind(AssertUnwindSafe(|| reader.read_editor(from_editor)));
            let _ = over.send(read.unwrap_or_else(panicked));
        });
        let result = reading
            .map_err(Error::from)
            .and_then(|_| shared.wait(&is_over, &canceller));

        shared.with(Relay::shut_down);
        let supervisors = {
            let mut state = lock(&shared.state);
            state.closed = true;
            for line in state.agents.values() {
                let _ = line.news.send(News::Stop);
            }
            std::mem::take(&mut state.supervisors)
        };
        shared.editor.close(limits.grace);
        supervisors
            .into_iter()
            .for_each(|supervisor| drop(supervisor.join()));
        result
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new()
        .name(name.into())
        .stack_size(8 << 20)
        .spawn(work)
}

fn describe(error: &LaunchError) -> String {
    let first: &dyn std::error::Error = &**error;
    let chain = std::iter::successors(Some(first), |error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

impl Shared {
    /// Changes the relay and carries out its actions. None of them blocks, and the lock keeps them in order.
    fn with(self: &Arc<Self>, change: impl FnOnce(&mut Relay)) {
        let mut state = lock(&self.state);
        if state.closed {
            return;
        }
        change(&mut state.relay);
        loop {
            let actions = state.relay.take_actions();
            if actions.is_empty() {
                return;
            }
            for action in actions {
                if let Err((agent, error)) = self.perform(&mut state, action) {
                    state.relay.ended(agent, &error.to_string());
                }
            }
        }
    }

    fn perform(
        self: &Arc<Self>,
        state: &mut State,
        action: Action,
    ) -> Result<(), (AgentId, Error)> {
        match action {
            Action::ToEditor(bytes) => _ = self.editor.push(bytes),
            Action::ToAgent(agent, bytes) => {
                let limit = self.limits.backlog();
                if let Some(line) = state.agents.get(&agent)
                    && line.outbox.push(bytes) > limit
                {
                    return Err((
                        agent,
                        Error::limit("bytes that the agent has not read", limit),
                    ));
                }
            }
            Action::Launch(agent, site) => {
                let (news, inbox) = mpsc::channel();
                let line = Arc::new(Line {
                    outbox: Outbox::default(),
                    bulky: Mutex::new(()),
                    news,
                });
                state.agents.insert(agent, line.clone());
                let shared = self.clone();
                let supervisor = spawn("acp-agent", move || {
                    shared.supervise(agent, &site, &line, &inbox)
                });
                state
                    .supervisors
                    .retain(|supervisor| !supervisor.is_finished());
                state
                    .supervisors
                    .push(supervisor.map_err(|error| (agent, error.into()))?);
            }
            Action::Run(job) => {
                let shared = self.clone();
                let agent = job.agent;
                let line = state.agents.get(&job.agent).cloned();
                spawn("acp-serve", move || shared.run(job, line.as_deref()))
                    .map_err(|error| (agent, error.into()))?;
            }
            Action::Greeted(site, outcome) => {
                self.launcher
                    .greeted(&site, outcome.as_ref().copied().map_err(String::as_str));
            }
            Action::Stop(agent) => {
                if let Some(line) = state.agents.remove(&agent) {
                    let _ = line.news.send(News::Stop);
                }
            }
        }
        Ok(())
    }

    fn run(self: &Arc<Self>, job: Job, line: Option<&Line>) {
        let _one_at_a_time = line.filter(|_| job.bulky).map(|line| {
            let turn = lock(&line.bulky);
            line.outbox.wait_for_room(self.limits.frame / 2);
            turn
        });
        let finished = job.run();
        self.with(|relay| relay.finish(finished));
    }

    /// Keeps time until the editor is gone. Its last requests get a moment to be answered.
    fn wait(self: &Arc<Self>, is_over: &Receiver<Result<()>>, canceller: &Canceller) -> Result<()> {
        let (start, mut hung_up) = (Instant::now(), None::<Instant>);
        let mut refreshed = start;
        while !canceller.is_cancelled() {
            if refreshed.elapsed() >= REFRESH && self.editor.is_empty() {
                refreshed = Instant::now();
                self.with(Relay::look_at_terminals);
            }
            match is_over.recv_timeout(TICK) {
                Ok(result) => hung_up = hung_up.or(Some(result.map(|()| Instant::now())?)),
                Err(RecvTimeoutError::Timeout) => self.with(|relay| relay.tick(start.elapsed())),
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if hung_up.is_some_and(|since| {
                since.elapsed() > self.limits.grace || !lock(&self.state).relay.is_busy()
            }) {
                break;
            }
        }
        Ok(())
    }

    fn read_editor(self: &Arc<Self>, from_editor: impl Read) -> Result<()> {
        let place = |cwd: &Path| {
            let cwd = cwd
                .canonicalize()
                .map_err(|error| format!("cannot open {}: {error}", cwd.display()))?;
            let workspace = self
                .launcher
                .fixed_workspace()
                .map_or_else(|| self.launcher.workspace(&cwd), Ok);
            let workspace = workspace.map_err(|error| describe(&error))?;
            Ok(Placement { workspace, cwd })
        };
        read_frames(from_editor, self.limits.frame, |frame| {
            self.with(|relay| relay.editor_sent(frame, place));
            Ok(())
        })
    }

    /// One agent's whole life.
    fn supervise(
        self: &Arc<Self>,
        agent: AgentId,
        site: &Site,
        line: &Arc<Line>,
        inbox: &Receiver<News>,
    ) {
        let shared = Arc::downgrade(self);
        let notify = move |text: &str| {
            if let Some(shared) = shared.upgrade() {
                shared.with(|relay| relay.notify(agent, text));
            }
        };
        let launched = catch_unwind(AssertUnwindSafe(|| {
            self.launcher.launch(site, Notifier(Arc::new(notify)))
        }));
        let Agent {
            stdout,
            stdin,
            profile,
            stderr,
            on_end,
        } = match launched.unwrap_or_else(|_| Err("the launcher panicked".into())) {
            Ok(running) => running,
            Err(error) => return self.with(|relay| relay.ended(agent, &describe(&error))),
        };
        self.with(|relay| relay.launched(agent, profile));
        let news = match self.connect(agent, line, stdout, stdin) {
            Ok(()) => inbox.recv().unwrap_or(News::Stop),
            Err(error) => News::OutputEnded(error.into()),
        };
        line.outbox.close(Duration::ZERO);
        match news {
            News::Stop => drop(inbox.recv_timeout(FAREWELL.min(self.limits.grace))),
            News::OutputEnded(error) => {
                let words = stderr
                    .map(|tail| tail(Duration::from_millis(500)))
                    .unwrap_or_default();
                let words = &words[words.ceil_char_boundary(words.len().saturating_sub(4096))..];
                self.with(|relay| relay.ended(agent, format!("{error}\n{words}").trim_end()));
            }
        }
        drop(on_end);
    }

    fn connect(
        self: &Arc<Self>,
        agent: AgentId,
        line: &Arc<Line>,
        stdout: impl Read + Send + 'static,
        stdin: impl Write + Send + 'static,
    ) -> io::Result<()> {
        // If this pipe breaks, the other one ends too, and tells more.
        let writing = line.clone();
        spawn("acp-agent-write", move || drop(writing.outbox.pump(stdin)))?;
        let (shared, line) = (self.clone(), line.clone());
        spawn("acp-agent-read", move || {
            let ended = read_frames(stdout, shared.limits.frame, |frame| {
                // An editor that is slow to read slows its agents.
                shared.editor.wait_for_room(shared.limits.frame / 8);
                let mut is_wanted = false;
                shared.with(|relay| is_wanted = relay.agent_sent(agent, frame));
                if is_wanted {
                    Ok(())
                } else {
                    Err(Error::Closed)
                }
            });
            let why = ended.err().unwrap_or(Error::Closed);
            let _ = line.news.send(News::OutputEnded(why));
        })?;
        Ok(())
    }
}
