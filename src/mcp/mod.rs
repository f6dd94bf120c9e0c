//! `stockade mcp`: missions as tools for a host agent, over stdio.
//!
//! Each tool but `start` runs `stockade mission` as a child, so that cancelling a call stops its
//! agents as Ctrl-C does, and nothing that they print can reach the protocol's stream.

mod child;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;
use stockade_mission::{Plan, Source, Terms};
use stockade_sandbox::Host;

use self::tools::Call;
use crate::mission::{self, Author, Crew, Kept, Spelling};
use crate::{print, staging};

/// Offer missions to a host agent, as an MCP server on stdio
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A plan whose checks, set-up, frozen paths, agents and reviewer bind every mission; read once
    #[arg(long, value_name = "FILE")]
    operator: PathBuf,
    #[command(flatten)]
    options: Spelling,
}

struct Operator {
    args: Args,
    terms: Terms,
    host: Host,
    workspace: PathBuf,
}

struct Server(Arc<Operator>);

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let file = Source::read(&args.operator).map_err(mission::usage)?;
    let terms = Terms::parse(&file).map_err(mission::usage)?;
    let mut settings = Crew::planned(&args.options.given, &terms, Some(&file))?.settings;
    settings.guard_file(&args.operator)?;
    let workspace = staging::workspace(&settings)?.canonicalize()?;
    let server = Server(Arc::new(Operator {
        args,
        terms,
        host: settings.host,
        workspace,
    }));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let served = runtime.block_on(async {
        let running = server
            .serve(rmcp::transport::stdio())
            .await
            .context("the client did not initialize")?;
        running.waiting().await?;
        Ok(ExitCode::SUCCESS)
    });
    // A read of stdin cannot be cancelled.
    runtime.shutdown_background();
    served
}

impl Operator {
    fn start(&self, plan: &Value) -> Result<Value> {
        let source = source("the plan", plan)?;
        let plan = Plan::proposed(&source, &self.terms)?;
        let kept = Kept::start(
            &self.args.options,
            plan,
            &source,
            &self.args.operator,
            Author::Host,
        )?;
        mission::summary(&kept, &kept.store.read()?)
    }

    /// A host agent reaches only the missions that a host agent started in this workspace.
    fn find(&self, id: Option<&str>) -> Result<String> {
        let ours = |kept: &Kept| {
            kept.origin.author == Author::Host
                && kept.origin.workspace == self.workspace
                && id.is_none_or(|id| id == kept.id)
        };
        let mut all = Kept::all(&self.host, id.unwrap_or_default())?.into_iter();
        let kept = all
            .rfind(ours)
            .context("there is no such mission; call `start`")?;
        match id {
            Some(_) => Ok(kept.id),
            None => Ok(kept.require_latest(&self.host)?.id),
        }
    }
}

/// A document that came as text, or as JSON itself.
fn source(name: &str, document: &Value) -> Result<Source> {
    Ok(match document {
        Value::String(text) => Source::new(name, text),
        other => Source::new(name, serde_json::to_string_pretty(other)?),
    })
}

impl Server {
    async fn call(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<Value> {
        let (command, id, mut words, patch) =
            match Call::read(&request.name, request.arguments.unwrap_or_default())? {
                Call::Start { plan } => {
                    let operator = Arc::clone(&self.0);
                    return tokio::task::spawn_blocking(move || operator.start(&plan)).await?;
                }
                Call::Advance { id } => ("advance", id, Vec::new(), None),
                Call::Close { id } => ("close", id, Vec::new(), None),
                Call::Inspect { id } => ("inspect", id, Vec::new(), None),
                Call::Abort { id } => ("abort", id, Vec::new(), None),
                Call::Decide {
                    id,
                    decision,
                    item,
                    tasks,
                    note,
                    patch,
                } => {
                    ensure!(
                        patch.is_some() == (decision.word() == "patch"),
                        "give `patch` with the decision patch, and with no other"
                    );
                    let mut words = vec![decision.word().to_owned()];
                    words.extend(item.map(|item| format!("--item={item}")));
                    words.extend(tasks.iter().map(|task| format!("--task={task}")));
                    words.extend(note.map(|note| format!("--note={note}")));
                    words.extend(patch.as_ref().map(|_| "--file=/dev/stdin".to_owned()));
                    (
                        "decide",
                        id,
                        words,
                        patch.map(|patch| source("the patch", &patch)).transpose()?,
                    )
                }
            };
        words.push(self.0.find(id.as_deref())?);
        child::run(
            command,
            &words,
            patch.as_ref().map_or("", Source::text),
            context,
        )
        .await
    }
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
        Ok(ListToolsResult::with_all_items(tools::list(&self.0.terms)))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match self.call(request, context).await {
            Ok(mission) => CallToolResult::structured(mission),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(print::redacted(
                format_args!("{error:#}"),
            ))]),
        };
        Ok(result.into())
    }
}
