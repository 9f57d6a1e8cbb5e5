//! Calls through a proxy that cuts or stalls their connection.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use sandgate_client::{Backend, Client, Command, Config, Error, ErrorReason, TlsFault};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    sync::Notify,
};

use crate::{client, eventually, in_sandbox, noise, reason, spec, unique};

#[derive(Default)]
struct Link {
    connections: AtomicU32,
    stalled: AtomicBool,
    /// The bytes of answers that were discarded while the link was stalled.
    lost_bytes: AtomicUsize,
    cut: Notify,
}

async fn listen() -> (TcpListener, Config) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = Config::load(Config::default_path()).unwrap();
    config.endpoint = listener.local_addr().unwrap().to_string();
    (listener, config)
}

/// Each of the first `cuts` connections breaks once it has carried `bytes` in one direction.
async fn proxy(cuts: u32, bytes: u64) -> (Client, Arc<Link>) {
    let controller = Config::load(Config::default_path()).unwrap().endpoint;
    let ((listener, config), link) = (listen().await, Arc::new(Link::default()));
    let shared = link.clone();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let link = shared.clone();
            let bytes =
                if link.connections.fetch_add(1, Relaxed) < cuts { bytes } else { u64::MAX };
            let far = TcpStream::connect(&controller).await.unwrap();
            tokio::spawn(async move {
                let ((from_near, mut to_near), (from_far, mut to_far)) =
                    (near.into_split(), far.into_split());
                let (mut from_near, mut from_far) = (from_near.take(bytes), from_far.take(bytes));
                let answers = async {
                    let mut buffer = vec![0; 1 << 16];
                    while let Ok(length @ 1..) = from_far.read(&mut buffer).await {
                        if link.stalled.load(Relaxed) {
                            link.lost_bytes.fetch_add(length, Relaxed);
                        } else {
                            let _ = to_near.write_all(&buffer[..length]).await;
                        }
                    }
                };
                tokio::select! {
                    _ = copy(&mut from_near, &mut to_far) => {}
                    () = answers => {}
                    () = link.cut.notified() => {}
                }
            });
        }
    });
    (Client::new(config).unwrap(), link)
}

#[tokio::test]
async fn a_command_runs_once_and_arrives_whole_through_cuts() {
    in_sandbox(async |sandbox| {
        let (client, link) = proxy(6, 700_000).await;
        let input = noise(8 << 20);
        let command = Command::shell("echo ran >>runs; cat").stdin(input.clone());
        let output = client.sandbox(sandbox.id()).exec(command).await?;
        assert!(output.stdout == input && output.gaps.is_empty());
        assert_eq!(sandbox.read_file("runs").await?, b"ran\n");

        assert_eq!(link.connections.load(Relaxed), 7);
        let (client, link) = proxy(4, 1_500_000).await;
        let output =
            client.sandbox(sandbox.id()).exec(Command::argv(["cat"]).stdin(input.clone())).await?;
        assert!(output.stdout == input);
        assert_eq!(link.connections.load(Relaxed), 5);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_command_whose_answer_is_lost_never_runs_twice() {
    for restarts in [false, true] {
        in_sandbox(async |mut sandbox| {
            let (client, link) = proxy(0, 0).await;
            let far = client.get(sandbox.id()).await?;
            link.stalled.store(true, Relaxed);
            let outcome = tokio::spawn(async move { far.exec("echo ran >>runs; cat runs").await });
            eventually(async || Ok(!sandbox.processes().await?.is_empty())).await;
            if restarts {
                sandbox.stop().await?;
                sandbox.start().await?;
            }
            link.cut.notify_waiters();
            link.stalled.store(false, Relaxed);
            let outcome = outcome.await.unwrap();
            if restarts {
                assert_eq!(outcome.as_ref().unwrap_err().metadata("may_have_run"), Some("true"));
                assert_eq!(reason(outcome), ErrorReason::ProcessNotFound);
                assert!(sandbox.processes().await?.is_empty());
            } else {
                assert_eq!(outcome?.text(), "ran\n");
            }
            Ok(())
        })
        .await;
    }
}

#[tokio::test]
async fn transfers_start_again_after_a_cut() {
    let local = tempfile::tempdir().unwrap();
    let (source, copy) = (local.path().join("source"), local.path().join("copy"));
    std::fs::write(&source, noise(4 << 20)).unwrap();
    in_sandbox(async |sandbox| {
        let (up, down) = (proxy(2, 1 << 20).await, proxy(2, 1 << 20).await);
        up.0.sandbox(sandbox.id()).upload(&source, "file").await?;
        down.0.sandbox(sandbox.id()).download("file", &copy).await?;
        assert_eq!([up.1, down.1].map(|link| link.connections.load(Relaxed)), [3, 3]);
        assert!(std::fs::read(&copy).unwrap() == noise(4 << 20));

        let impatient = proxy(1, 1 << 20).await.0.with_retry_window(Duration::ZERO);
        let outcome =
            impatient.sandbox(sandbox.id()).download("file", local.path().join("half")).await;
        assert!(matches!(outcome, Err(Error::Disconnected(_))), "{outcome:?}");
        assert_eq!(std::fs::read_dir(local.path()).unwrap().count(), 2);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_create_that_is_dropped_or_given_up_leaves_nothing() {
    for is_dropped in [true, false] {
        let ((proxied, link), name) = (proxy(0, 0).await, unique());
        let proxied = proxied.with_retry_window(Duration::ZERO);
        proxied.who_am_i().await.unwrap();
        link.stalled.store(true, Relaxed);
        let (creator, named) = (proxied.clone(), spec().name(&name));
        let create = tokio::spawn(async move { creator.create(named).await });
        // Only the create's answer is this large.
        eventually(async || Ok(link.lost_bytes.load(Relaxed) > 300)).await;
        assert!(client().find(&name).await.unwrap().is_some());
        if is_dropped {
            create.abort();
        }
        link.cut.notify_waiters();
        link.stalled.store(false, Relaxed);
        assert!(!matches!(create.await, Ok(Ok(_))));
        proxied.wait_for_cleanup().await;
        assert!(client().find(&name).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn progress_renews_a_transfers_retry_window() {
    let local = tempfile::tempdir().unwrap();
    let (source, copy) = (local.path().join("source"), local.path().join("copy"));
    std::fs::write(&source, noise(6 << 20)).unwrap();
    in_sandbox(async |sandbox| {
        // The pauses after four cuts would not fit in one such window.
        let impatient = async || {
            proxy(4, 4 << 20)
                .await
                .0
                .with_retry_window(Duration::from_millis(100))
                .sandbox(sandbox.id())
        };
        impatient().await.upload(&source, "file").await?;
        impatient().await.download("file", &copy).await?;
        assert!(std::fs::read(&copy).unwrap() == noise(6 << 20));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn execute_gives_up_on_a_silent_sandbox() {
    in_sandbox(async |sandbox| {
        let (client, link) = proxy(0, 0).await;
        let backend = Backend::new(client.get(sandbox.id()).await?);
        link.stalled.store(true, Relaxed);
        let result = backend.execute("true", Some(Duration::from_millis(1))).await;
        assert!(
            result.exit_code == 124 && result.output.contains("state is unknown"),
            "{result:?}"
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_server_that_is_no_controller_is_explained() {
    let (listener, config) = listen().await;
    let client = Client::new(config).unwrap();
    let answer = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        stream
    };
    let (outcome, _open) = tokio::join!(client.who_am_i(), answer);
    assert!(matches!(outcome, Err(Error::Tls { fault: TlsFault::Plaintext, .. })), "{outcome:?}");

    let mut config = Config::load(Config::default_path()).unwrap();
    config.server_name = "other.example".to_owned();
    let error = Client::new(config).unwrap().who_am_i().await.unwrap_err();
    assert!(error.to_string().contains("--san other.example"), "{error}");
}

#[tokio::test]
async fn a_move_whose_answer_is_lost_succeeds_once() {
    in_sandbox(async |sandbox| {
        sandbox.write_file("source", "first").await?;
        let (client, link) = proxy(0, 0).await;
        let far = client.get(sandbox.id()).await?.as_user("root");
        link.stalled.store(true, Relaxed);
        let moved = tokio::spawn(async move { far.move_path("source", "new/target").await });
        eventually(async || Ok(sandbox.stat("new/target").await.is_ok())).await;
        sandbox.write_file("source", "second").await?;
        link.cut.notify_waiters();
        link.stalled.store(false, Relaxed);
        moved.await.unwrap()?;
        assert_eq!(sandbox.read_file("new/target").await?, b"first");
        Ok(())
    })
    .await;
}
