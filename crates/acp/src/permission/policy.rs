use serde::{Deserialize, Serialize};

use super::{Decision, Ground, Log, Permissions, Record, Request};

/// What a [`Policy`] does with a request that nothing else decides.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Mode {
    /// Deny it.
    #[default]
    Deny,
    /// Allow it.
    AllowAll,
}

impl Mode {
    const NAMES: [(Self, &str); 2] = [(Self::Deny, "deny"), (Self::AllowAll, "allow-all")];
}

impl std::str::FromStr for Mode {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        Self::NAMES
            .iter()
            .find(|known| known.1 == name)
            .map(|known| known.0)
            .ok_or_else(|| {
                let names = Self::NAMES.map(|known| known.1).join(", ");
                crate::Error::Usage(format!(
                    "`{name}` is not a permission mode; use one of {names}"
                ))
            })
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            Self::NAMES
                .iter()
                .find(|known| known.0 == *self)
                .map_or("", |known| known.1),
        )
    }
}

/// The ready-made [`Permissions`]. It records each decision.
#[derive(Debug, Default)]
pub struct Policy {
    mode: Mode,
    trusted: Vec<(String, String)>,
    log: Log,
}

impl Policy {
    /// A policy that answers by `mode`.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            ..Self::default()
        }
    }

    /// Always approves `tool` of the MCP server `server`, as [`Request::is_mcp_tool`] recognises it. Use it for
    /// the harness's own tools.
    #[must_use]
    pub fn trust_tool(mut self, server: impl Into<String>, tool: impl Into<String>) -> Self {
        self.trusted.push((server.into(), tool.into()));
        self
    }

    /// A handle to the decisions. Take it before you give the policy to a client.
    pub fn log(&self) -> Log {
        self.log.clone()
    }

    fn judge(&self, request: &Request) -> (Decision, Ground) {
        if !request.can_be_allowed() {
            return (Decision::Deny, Ground::NoOption);
        }
        if self
            .trusted
            .iter()
            .any(|(server, tool)| request.is_mcp_tool(server, tool))
        {
            return (Decision::Allow, Ground::TrustedTool);
        }
        match self.mode {
            Mode::Deny => (Decision::Deny, Ground::Mode),
            Mode::AllowAll => (Decision::Allow, Ground::Mode),
        }
    }
}

impl Permissions for Policy {
    fn decide(&self, request: &Request) -> Decision {
        let (decision, ground) = self.judge(request);
        self.log.push(Record::new(request, decision, ground));
        decision
    }
}
