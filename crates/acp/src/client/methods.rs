//! The public methods that the two clients share.

use crate::{Error, Result};

/// The standard methods have checks of their own, which a raw request would pass by.
pub(super) fn extension(method: &str) -> Result<&str> {
    if !method.starts_with('_') {
        return Err(Error::Usage(format!(
            "an extension's method starts with `_`, and `{method}` does not"
        )));
    }
    Ok(method)
}

/// Writes the methods that both clients have. `$run` turns an operation's future into its output.
macro_rules! client_methods {
    ($run:ident $(, $async:tt)?) => {
        /// What the agent said about itself: name, version, capabilities and login methods.
        pub fn agent(&self) -> &$crate::schema::InitializeResponse {
            &self.0.agent
        }

        /// Logs in by one of the agent's own methods. A method that would have the client run a command is refused.
        pub $($async)? fn authenticate(&self, method: &str) -> Result<()> {
            $run!(self.0.authenticate(method))
        }

        /// Opens a new conversation, and sets its model, options and mode.
        pub $($async)? fn open_session(&self, config: &SessionConfig) -> Result<Session> {
            $run!(self.0.open(config, None))
        }

        /// Whether the agent can reopen an earlier conversation.
        pub fn can_load_session(&self) -> bool {
            self.0.can_load()
        }

        /// Reopens a conversation and sets it up like a new one. Its history comes as updates, if the agent can
        /// replay it.
        pub $($async)? fn load_session(&self, id: &schema::SessionId, config: &SessionConfig) -> Result<Session> {
            $run!(self.0.open(config, Some((id, true))))
        }

        /// Like [`load_session`](Self::load_session), but without the replay if the agent can leave it out.
        pub $($async)? fn resume_session(&self, id: &schema::SessionId, config: &SessionConfig) -> Result<Session> {
            $run!(self.0.open(config, Some((id, false))))
        }

        /// Changes the agent's mode. If that fails, the connection ends with [`Error::Mode`].
        pub $($async)? fn set_mode(&self, session: &mut Session, mode: &str) -> Result<()> {
            $run!(self.0.set_mode(session, mode))
        }

        /// Changes the model, and checks that the agent confirms it.
        pub $($async)? fn set_model(&self, session: &mut Session, model: &str) -> Result<()> {
            $run!(self.0.set_model(session, model))
        }

        /// Changes a config option, and checks that the agent confirms it.
        pub $($async)? fn set_option(
            &self,
            session: &mut Session,
            id: &str,
            value: impl Into<schema::SessionConfigOptionValue>,
        ) -> Result<()> {
            $run!(self.0.set_option(session, id, value.into()))
        }

        /// Runs one turn. A turn that was cancelled gives `StopReason::Cancelled`, whatever the agent claims.
        ///
        /// # Errors
        /// Past [`Limits::turn`](crate::Limits::turn) the turn is cancelled and this gives [`Error::Timeout`]. If a
        /// cancelled turn outlasts [`Limits::grace`](crate::Limits::grace), the connection ends. Ending the agent's
        /// process is up to you.
        pub $($async)? fn prompt(&self, session: &Session, text: impl Into<String>) -> Result<schema::StopReason> {
            let block = schema::ContentBlock::Text(schema::TextContent::new(text));
            Ok($run!(self.0.prompt(session, vec![block]))?.stop_reason)
        }

        /// Like [`prompt`](Self::prompt), with any content that the agent takes, and the whole answer.
        pub $($async)? fn prompt_blocks(
            &self,
            session: &Session,
            blocks: Vec<schema::ContentBlock>,
        ) -> Result<schema::PromptResponse> {
            $run!(self.0.prompt(session, blocks))
        }

        /// Cancels the turn that is running in `session`, if there is one, and returns at once.
        pub fn cancel(&self, session: &Session) {
            self.0.link().cancel_turn(session.id());
        }

        /// Calls an extension's method, whose name starts with `_`.
        pub $($async)? fn request(&self, method: &str, params: &serde_json::Value) -> Result<serde_json::Value> {
            $run!(self.0.call(super::methods::extension(method)?, params))
        }

        /// Closes the agent's input, kills its terminals and fails open requests. Dropping the last clone does too.
        pub fn close(&self) {
            self.0.link().fail(Error::Closed);
        }
    };
}
pub(super) use client_methods;
