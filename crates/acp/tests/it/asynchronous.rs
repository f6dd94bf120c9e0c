use std::os::unix::net::UnixStream;
use std::time::Duration;

use stockade_acp::permission::{Mode, Policy};
use stockade_acp::schema::StopReason;
use stockade_acp::{AsyncClient, ClientBuilder, Error, SessionConfig};
use stockade_scripted_agent::{Script, Step};

use crate::support::*;

async fn connect(
    builder: ClientBuilder,
    script: Script,
) -> (AsyncClient, std::thread::JoinHandle<std::io::Result<u8>>) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let agent = std::thread::spawn(move || script.serve(&theirs, &theirs));
    ours.set_nonblocking(true).unwrap();
    let (from_agent, to_agent) = tokio::net::UnixStream::from_std(ours).unwrap().into_split();
    (
        builder.connect_async(from_agent, to_agent).await.unwrap(),
        agent,
    )
}

#[tokio::test]
async fn a_turn_runs_in_a_task_and_dropping_the_client_hangs_up() {
    let updates = Updates::default();
    let builder = updates.watch(builder().permissions(Policy::new(Mode::AllowAll)));
    let (client, agent) = connect(
        builder,
        Script::new([Step::say("hi"), Step::permission("edit", "x")]),
    )
    .await;
    let turn = tokio::spawn(async move {
        client
            .prompt(
                &client
                    .open_session(&SessionConfig::new("/ws").mode("default"))
                    .await?,
                "go",
            )
            .await
    });
    assert_eq!(turn.await.unwrap().unwrap(), StopReason::EndTurn);
    assert!(updates.text() == "hi" && updates.results()[0].is_ok());
    assert_eq!(
        tokio::task::spawn_blocking(|| agent.join().unwrap().unwrap())
            .await
            .unwrap(),
        0
    );
}

#[tokio::test]
async fn a_dropped_turn_is_cancelled() {
    let (client, _) = connect(builder(), Script::new([Step::Hang])).await;
    let config = SessionConfig::new("/ws");
    let session = client.open_session(&config).await.unwrap();
    assert!(
        tokio::time::timeout(Duration::from_millis(20), client.prompt(&session, "go"))
            .await
            .is_err()
    );
    // The scripted agent answers nothing else until its turn is cancelled.
    client.open_session(&config).await.unwrap();
}

#[tokio::test]
async fn frame_bounds_hold_on_tokio() {
    let short = Duration::from_millis(100);
    let noise = Step::Flood("{\"jsonrpc\":\"2.0\",\"method\":\"_noise\"}\n".into());
    let (client, _) = connect(
        builder().limits(limits(|l| (l.turn, l.grace) = (short, short))),
        Script::new([noise]),
    )
    .await;
    let session = client
        .open_session(&SessionConfig::new("/ws"))
        .await
        .unwrap();
    assert!(matches!(
        client.prompt(&session, "go").await,
        Err(Error::Timeout { .. })
    ));

    let (client, _) = connect(
        builder().limits(limits(|l| l.frame = 4096)),
        Script::new([Step::Flood("x".into())]),
    )
    .await;
    let session = client
        .open_session(&SessionConfig::new("/ws"))
        .await
        .unwrap();
    assert!(matches!(
        client.prompt(&session, "go").await,
        Err(Error::Limit { .. })
    ));
}
