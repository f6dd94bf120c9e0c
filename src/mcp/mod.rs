//! `stockade mcp`: missions as tools for a host agent, over stdio.

mod call;
mod tools;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use stockade_harness::{Harness, forwarded_variables};

use self::call::Missions;
use crate::flags::Flags;
use crate::{console, mission, print, signals};

/// Offer missions to a host agent, as an MCP server on stdio
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A plan whose checks, set-up, frozen paths, agents and reviewer bind every mission; read once
    #[arg(long, value_name = "FILE")]
    operator: PathBuf,
    #[command(flatten)]
    flags: Flags<mission::Args>,
}

struct Server(Arc<Missions>);

/// Gemini passes a variable that is not set as an empty one, and a tool with an empty `SSL_CERT_FILE` trusts nobody.
fn restart_without_empty_variables() -> Result<()> {
    let mut empty = forwarded_variables(&std::env::vars_os().collect());
    empty.retain(|name| std::env::var_os(name).is_some_and(|value| value.is_empty()));
    if empty.is_empty() {
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe()?);
    for name in empty {
        command.env_remove(name);
    }
    Err(command.args(std::env::args_os().skip(1)).exec()).context("cannot start the server")
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    restart_without_empty_variables()?;
    let operator = console::harness(args.flags.config())?.operator(&args.operator)?;
    let missions = Arc::new(Missions::new(Harness::new(args.flags.config())?, operator));
    let signalled = Arc::clone(&missions);
    signals::end_after(move || signalled.cancel_all())?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let served = runtime.block_on(async {
        let started = Server(Arc::clone(&missions))
            .serve(rmcp::transport::stdio())
            .await;
        started
            .context("the client did not initialize")?
            .waiting()
            .await?;
        Ok(ExitCode::SUCCESS)
    });
    missions.cancel_all();
    // A read of stdin cannot be cancelled.
    runtime.shutdown_background();
    served
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(
                "stockade-missions",
                env!("CARGO_PKG_VERSION"),
            ))
            .with_instructions(tools::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list(self.0.terms())))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match self.0.call(request, context).await {
            Ok(mission) => CallToolResult::structured(mission),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(print::worded(
                format_args!("{error:#}"),
            ))]),
        };
        Ok(result.into())
    }
}
