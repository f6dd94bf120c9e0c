//! Brokers for Amazon Bedrock, Google Vertex and Azure.

use stockade_envguard::{CloudSpec, KeySpec, ParentEnv, Secret};

use super::api::{self, Api};
use super::credential::Credential;
use super::sign_in::{SignIn, Tool};
use super::upstream::{self, Upstream};
use super::{Broker, Source};
use crate::Error;

/// What the parent's variables say of a cloud.
struct Chosen<'c> {
    spec: &'c CloudSpec,
    parent: &'c ParentEnv,
}

pub(super) fn broker(
    spec: &CloudSpec,
    parent: &ParentEnv,
    sign_in: Option<&SignIn>,
) -> Result<Broker, Error> {
    let chosen = Chosen { spec, parent };
    let tool = match &*spec.name {
        "bedrock" => Tool::Aws,
        "vertex" => Tool::Gcloud,
        "foundry" | "azure" => Tool::Az,
        _ => {
            return Err(chosen.refuse(format!(
                "no broker knows it; unset {}",
                spec.when.join(" and ")
            )));
        }
    };
    let key = chosen.key()?;
    let (region, account) = (chosen.region(tool, sign_in)?, chosen.account()?);
    // Google's own key belongs to a project already.
    let is_express = key.as_ref().is_some_and(|(key, _)| key.header.is_some());
    let resource = |url: &str| match account.as_deref() {
        Some(name) => Ok(Upstream::private(url.replace("NAME", name).parse()?)),
        None => {
            Err(chosen.missing(&[&spec.upstream_variables[..], &spec.account_variables].concat()))
        }
    };
    let named = chosen.named_upstream()?;
    if spec.gateway && named.is_none() {
        return Err(chosen.missing(&spec.upstream_variables));
    }
    let (api, usual) = match &*spec.name {
        "bedrock" => {
            let url = format!("https://bedrock-runtime.{region}.amazonaws.com");
            let region = region.clone();
            (Api::Bedrock { region }, Upstream::public(&url))
        }
        "vertex" => {
            let project = match is_express {
                true => None,
                false => Some(
                    account
                        .clone()
                        .ok_or_else(|| chosen.missing(&spec.account_variables))?,
                ),
            };
            let location = if is_express { "global" } else { &region }.to_owned();
            let usual = Upstream::public(&upstream::vertex(&location));
            (Api::Vertex { project, location }, usual)
        }
        "foundry" => (
            Api::Anthropic,
            resource("https://NAME.services.ai.azure.com/anthropic"),
        ),
        _ => (
            Api::OpenAi,
            resource("https://NAME.openai.azure.com/openai/v1"),
        ),
    };
    let upstream = named.map_or(usual, Ok)?;
    let source = match &key {
        Some((_, secret)) => Source::Fixed(Credential::key(secret.expose())),
        None => chosen.source(tool, sign_in)?,
    };
    let header = key.and_then(|(key, _)| key.header.as_deref());
    let fill = |text: &String| {
        let text = text.replace("{{region}}", &region);
        text.replace("{{account}}", account.as_deref().unwrap_or_default())
    };
    let variables = [&*spec.key_variable, &spec.base_url_variable];
    Ok(Broker {
        name: spec.name.clone(),
        env: Vec::from_iter(
            spec.env
                .iter()
                .map(|(name, value)| (name.clone(), fill(value))),
        ),
        is_cloud: true,
        ..Broker::build(api, source, variables, super::key_header(header)?, upstream)?
    })
}

impl<'c> Chosen<'c> {
    fn refuse(&self, why: impl std::fmt::Display) -> Error {
        Error::Cloud(format!("cannot use {}: {why}", self.spec.name))
    }

    fn missing(&self, variables: &[String]) -> Error {
        self.refuse(format!("export {}", variables.join(" or ")))
    }

    /// The first of these variables that is set, with its value.
    fn first(&self, variables: &'c [String]) -> Result<Option<(&'c str, String)>, Error> {
        for name in variables {
            if let Some(value) = self.parent.secret(name)? {
                return Ok(Some((name, value.expose().trim().into())));
            }
        }
        Ok(None)
    }

    fn key(&self) -> Result<Option<(&'c KeySpec, Secret)>, Error> {
        for key in &self.spec.keys {
            if let Some(secret) = self.parent.secret(&key.variable)? {
                return Ok(Some((key, secret)));
            }
        }
        Ok(None)
    }

    /// It becomes part of a host's name.
    fn region(&self, tool: Tool, sign_in: Option<&SignIn>) -> Result<String, Error> {
        let of_profile = || {
            let profile = sign_in.filter(|_| tool == Tool::Aws)?.aws_profile();
            Some(("your AWS profile's region", profile.get("region")?.into()))
        };
        match self.first(&self.spec.region_variables)?.or_else(of_profile) {
            Some((_, region)) if api::is_label(&region) => Ok(region),
            Some((name, _)) => Err(self.refuse(format!(
                "{name} must be a region's name, such as {}",
                self.spec.region.as_deref().unwrap_or_default()
            ))),
            None => Ok(self.spec.region.clone().unwrap_or_default()),
        }
    }

    /// It becomes part of a host's name, or of a path. An older project of Google's starts with a domain and a colon.
    fn account(&self) -> Result<Option<String>, Error> {
        let is_plain = |name: &str| match &*self.spec.name {
            "vertex" => name.split([':', '.']).all(api::is_label),
            _ => api::is_label(&name.to_ascii_lowercase()),
        };
        match self.first(&self.spec.account_variables)? {
            Some((name, account)) if !is_plain(&account) => Err(self.refuse(format!(
                "{name} must be a bare name, of letters, digits and `-`"
            ))),
            found => Ok(found.map(|(_, account)| account)),
        }
    }

    fn named_upstream(&self) -> Result<Option<Upstream>, Error> {
        let Some((name, url)) = self.first(&self.spec.upstream_variables)? else {
            return Ok(None);
        };
        let mut upstream = Upstream::named(name, &url)?;
        // Azure's endpoint is usually given as the bare resource. Its `v1` API needs no version.
        let rest = match (
            &*self.spec.name,
            upstream.endpoint.path(),
            &upstream.api_version,
        ) {
            ("azure", "", None) => "/openai/v1",
            ("azure", "", Some(_)) => "/openai",
            ("azure", "/openai", None) => "/v1",
            _ => return Ok(Some(upstream)),
        };
        let base = url.split('?').next().unwrap_or(&url).trim_end_matches('/');
        upstream.endpoint = format!("{base}{rest}").parse()?;
        Ok(Some(upstream))
    }

    /// The credential when there is no key. A sign-in is tried at once, so that its failure costs no run.
    fn source(&self, tool: Tool, sign_in: Option<&SignIn>) -> Result<Source, Error> {
        if self.spec.gateway {
            return Ok(Source::Fixed(Credential::None));
        }
        if tool == Tool::Aws {
            let get = |name| self.parent.secret(name);
            match (get("AWS_ACCESS_KEY_ID")?, get("AWS_SECRET_ACCESS_KEY")?) {
                // AWS's JavaScript SDK, which the agents use, takes the profile, and its other tools take the key.
                (Some(_), Some(_)) if get("AWS_PROFILE")?.is_some() => {
                    return Err(self.refuse(
                        "AWS_PROFILE and AWS_ACCESS_KEY_ID may be two identities; unset AWS_PROFILE, or the key",
                    ));
                }
                (Some(id), Some(secret)) => {
                    let session = get("AWS_SESSION_TOKEN")?;
                    let session = session.as_ref().map(Secret::expose);
                    let credential = Credential::aws(id.expose(), secret.expose(), session);
                    return Ok(Source::Fixed(credential));
                }
                (None, None) => {}
                _ => {
                    return Err(self.refuse(
                        "export both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither",
                    ));
                }
            }
        }
        let keys = Vec::from_iter(self.spec.keys.iter().map(|key| key.variable.clone()));
        let sign_in = sign_in.ok_or_else(|| self.missing(&keys))?;
        sign_in
            .credential(tool)
            .map_err(|why| self.refuse(format!("{why}, or export {}", keys.join(" or "))))?;
        Ok(Source::SignedIn(sign_in.clone(), tool))
    }
}
