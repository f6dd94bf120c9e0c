//! An agent built on the official SDK. It asks permission, writes the prompt's text to `note.txt` in its working
//! folder through the client, reads that back and says it.

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::*;
use agent_client_protocol::{Agent, Client, Result, Stdio, on_receive_request};

#[tokio::main]
async fn main() -> Result<()> {
    Agent
        .v1()
        .on_receive_request(
            async |request: InitializeRequest, responder, _| {
                responder.respond(InitializeResponse::new(request.protocol_version))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |_: NewSessionRequest, responder, _| {
                let modes = ["auto", "careful"]
                    .map(|id| SessionMode::new(id, id))
                    .to_vec();
                responder.respond(
                    NewSessionResponse::new("only").modes(SessionModeState::new("auto", modes)),
                )
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |_: SetSessionModeRequest, responder, _| {
                responder.respond(SetSessionModeResponse::new())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: PromptRequest, responder, client: ConnectionTo<Client>| {
                let connection = client.clone();
                client.spawn(async move {
                    responder.respond_with_result(
                        turn(request, connection).await.map(PromptResponse::new),
                    )
                })
            },
            on_receive_request!(),
        )
        .connect_to(Stdio::new())
        .await
}

async fn turn(request: PromptRequest, client: ConnectionTo<Client>) -> Result<StopReason> {
    let session = || request.session_id.clone();
    let Some(ContentBlock::Text(prompt)) = request.prompt.first() else {
        return Ok(StopReason::Refusal);
    };
    let options = vec![
        PermissionOption::new("no", "No", PermissionOptionKind::RejectOnce),
        PermissionOption::new("yes", "Yes", PermissionOptionKind::AllowOnce),
    ];
    let call = ToolCallUpdate::new("write", ToolCallUpdateFields::new().kind(ToolKind::Edit));
    let answer = client
        .send_request(RequestPermissionRequest::new(session(), call, options))
        .block_task()
        .await?;
    if answer.outcome != RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new("yes")) {
        return Ok(StopReason::Refusal);
    }
    let path = std::env::current_dir()
        .map_err(Error::into_internal_error)?
        .join("note.txt");
    client
        .send_request(WriteTextFileRequest::new(session(), &path, &prompt.text))
        .block_task()
        .await?;
    let read = client
        .send_request(ReadTextFileRequest::new(session(), path))
        .block_task()
        .await?;
    let said = SessionUpdate::AgentMessageChunk(ContentChunk::new(read.content.into()));
    client.send_notification(SessionNotification::new(session(), said))?;
    Ok(StopReason::EndTurn)
}
