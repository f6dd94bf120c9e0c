//! A conversation's mode, model and config options.

use serde_json::json;

use super::Session;
use super::ops::{Mailbox, Ops, require};
use crate::connection::modes::{choices, forbidden, mode_selectors, selectors};
use crate::schema::{
    self, SessionConfigKind, SessionConfigOptionCategory, SessionConfigOptionValue,
};
use crate::{Error, Result};

impl<M: Mailbox> Ops<M> {
    fn end_with(&self, error: Error) -> Error {
        self.link().fail(error.clone());
        error
    }

    fn end_over_mode(&self, mode: &str, reason: String) -> Error {
        let mode = mode.to_owned();
        self.end_with(Error::Mode { mode, reason })
    }

    pub(super) fn check_mode(&self, session: &Session) -> Result<()> {
        let selected = mode_selectors(&session.options).map(|(_, select)| &*select.current_value.0);
        let mut current =
            selected.chain(session.modes.iter().map(|modes| &*modes.current_mode_id.0));
        match current.find(|mode| self.link().forbids(mode)) {
            Some(mode) => Err(self.end_with(forbidden(mode))),
            None => Ok(()),
        }
    }

    pub(super) async fn set_mode(&self, session: &mut Session, mode: &str) -> Result<()> {
        if self.link().forbids(mode) {
            return Err(self.end_over_mode(mode, "it is forbidden".into()));
        }
        let selector =
            mode_selectors(&session.options).find(|(_, select)| choices(select).contains(&mode));
        let listed = session
            .modes
            .iter()
            .flat_map(|modes| &modes.available_modes)
            .map(|mode| &*mode.id.0);
        let mut offered: Vec<&str> = listed.collect();
        let result = if let Some(id) = selector.map(|(id, _)| id.to_owned()) {
            self.change_option(session, &id, mode.into()).await
        } else if offered.contains(&mode) {
            let request = schema::SetSessionModeRequest::new(session.id.clone(), mode.to_owned());
            self.command("session/set_mode", &request).await
        } else {
            if offered.is_empty() {
                offered.extend(
                    mode_selectors(&session.options).flat_map(|(_, select)| choices(select)),
                );
            }
            Err(Error::Unsupported(format!(
                "it; it offers [{}]",
                offered.join(", ")
            )))
        };
        match result {
            Ok(()) => {
                if let Some(modes) = &mut session.modes {
                    modes.current_mode_id = mode.to_owned().into();
                }
                Ok(())
            }
            Err(error @ (Error::Cancelled | Error::Closed)) => Err(self.end_with(error)),
            Err(error) => Err(self.end_over_mode(mode, format!("it could not be set: {error}"))),
        }
    }

    pub(super) async fn set_model(&self, session: &mut Session, model: &str) -> Result<()> {
        let category = SessionConfigOptionCategory::Model;
        let Some((id, _)) = selectors(&session.options, category, "model").next() else {
            return Err(Error::Unsupported("choosing a model through ACP".into()));
        };
        let id = id.to_owned();
        self.set_option(session, &id, model.into()).await
    }

    pub(super) async fn set_option(
        &self,
        session: &mut Session,
        id: &str,
        value: SessionConfigOptionValue,
    ) -> Result<()> {
        if let Some(mode) = value.as_value_id()
            && mode_selectors(&session.options).any(|(selector, _)| selector == id)
        {
            return self.set_mode(session, &mode.0).await;
        }
        self.change_option(session, id, value).await
    }

    async fn change_option(
        &self,
        session: &mut Session,
        id: &str,
        value: SessionConfigOptionValue,
    ) -> Result<()> {
        require(
            session.options.iter().any(|option| &*option.id.0 == id),
            &format!("the config option `{id}`"),
        )?;
        let request = schema::SetSessionConfigOptionRequest::new(
            session.id.clone(),
            id.to_owned(),
            value.clone(),
        );
        let answer: schema::SetSessionConfigOptionResponse =
            self.call("session/set_config_option", &request).await?;
        session.options = answer.config_options;
        let confirmed = session
            .options
            .iter()
            .filter(|option| &*option.id.0 == id)
            .any(|option| match &option.kind {
                SessionConfigKind::Select(select) => {
                    value.as_value_id() == Some(&select.current_value)
                }
                SessionConfigKind::Boolean(flag) => value.as_bool() == Some(flag.current_value),
                _ => false,
            });
        require(
            confirmed,
            &format!(
                "the value {} for `{id}`: it kept another",
                json!(value)["value"]
            ),
        )
    }
}
