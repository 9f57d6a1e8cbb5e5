use std::{os::unix::fs::PermissionsExt, time::Duration};

use futures_util::StreamExt;
use sandgate_client::{Capability, Change, Error, ErrorReason, SandboxSpec, v1::SandboxStatus};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{client, eventually, in_sandbox, in_sandbox_of, reason, spec, unique};

#[tokio::test]
async fn a_named_sandbox_is_found_reused_stopped_and_started() {
    let (client, name) = (client(), unique());
    let named = spec().name(&name).label("case", &name);
    in_sandbox_of(named.clone(), async |mut sandbox| {
        assert_eq!(client.find(&name).await?.unwrap().id(), sandbox.id());
        assert_eq!(client.list(&[("case", &name)]).await?.len(), 1);
        assert_eq!(client.get_or_create(named.clone()).await?.id(), sandbox.id());
        assert_eq!(reason(client.create(named.clone()).await), ErrorReason::NameInUse);
        let mismatch = client.get_or_create(named.clone().mem_limit("1g")).await.unwrap_err();
        assert_eq!(mismatch.metadata("mismatch"), Some("different_spec"));
        assert!(sandbox.stats().await?.pids.is_some_and(|pids| pids > 0));

        sandbox.write_file("kept", "yes").await?;
        sandbox.stop().await?;
        assert_eq!(reason(sandbox.exec("true").await), ErrorReason::SandboxNotRunning);
        sandbox.start().await?;
        assert_eq!(sandbox.refresh().await?.status(), SandboxStatus::Running);
        assert_eq!(sandbox.read_file("kept").await?, b"yes");
        Ok(())
    })
    .await;
    assert!(client.find(&name).await.unwrap().is_none());
}

#[tokio::test]
async fn a_refusal_names_its_field_and_its_request() {
    let error = client().create(spec().mem_limit("lots")).await.unwrap_err();
    assert_eq!(error.metadata("field"), Some("mem_limit"));
    assert!(error.to_string().contains(error.request_id().unwrap()));
}

#[tokio::test]
async fn memory_can_be_unlimited_and_a_volume_writable() {
    let host = tempfile::tempdir().unwrap();
    std::fs::set_permissions(host.path(), PermissionsExt::from_mode(0o777)).unwrap();
    let source = host.path().to_str().unwrap();
    let open = spec().unlimited_memory().writable_volume(source, "/rw").volume(source, "/ro");
    in_sandbox_of(open, async |sandbox| {
        assert_eq!(sandbox.state().limits.as_ref().unwrap().memory_bytes, None);
        sandbox.write_file("/rw/file", "shared").await?;
        assert_eq!(
            reason(sandbox.write_file("/ro/new", "").await),
            ErrorReason::FilePermissionDenied
        );
        Ok(())
    })
    .await;
    assert_eq!(std::fs::read(host.path().join("file")).unwrap(), b"shared");
}

#[tokio::test]
async fn one_key_gives_one_sandbox() {
    let (client, key) = (client(), unique());
    let first = client.create_with_key(spec(), &key).await.unwrap();
    assert_eq!(client.create_with_key(spec(), &key).await.unwrap().id(), first.id());
    first.destroy().await.unwrap();
}

#[tokio::test]
async fn managed_destroys_its_sandbox_after_an_error_or_a_panic() {
    let name = unique();
    let failing = async |sandbox: sandgate_client::Sandbox| sandbox.read_file("absent").await;
    let outcome = client().managed(spec().name(&name), failing).await;
    assert_eq!(reason(outcome), ErrorReason::FileNotFound);
    assert!(client().find(&name).await.unwrap().is_none());

    let named = spec().name(&name);
    let panicking = async { client().managed::<(), Error, _>(named, async |_| panic!()).await };
    assert!(tokio::spawn(panicking).await.unwrap_err().is_panic());
    eventually(async || Ok(client().find(&name).await?.is_none())).await;
}

#[tokio::test]
async fn a_watch_sees_a_sandbox_come_and_go() {
    let case = unique();
    let mut changes = client().watch(&[("case", &case)]);
    assert_eq!(changes.next().await.unwrap().unwrap(), Change::Synced);
    in_sandbox_of(spec().label("case", &case), async |sandbox| {
        let first = changes.next().await.unwrap()?;
        assert!(matches!(first, Change::Changed(state) if state.id == sandbox.id()));
        sandbox.destroy().await?;
        while !matches!(changes.next().await.unwrap()?, Change::Removed(_)) {}
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_token_has_its_own_rights_alone() {
    in_sandbox(async |sandbox| {
        let grant = sandbox.delegate(&[Capability::Exec], Duration::from_secs(600)).await?;
        let holder = client().with_token(&grant.token)?;
        assert!(!format!("{holder:?}").contains(&grant.token));
        let held = holder.get(sandbox.id()).await?;
        assert_eq!(held.exec("echo hi").await?.text(), "hi\n");
        assert_eq!(reason(held.destroy().await), ErrorReason::CapabilityMissing);
        let revocation = client().revoke(&grant.token).await?;
        assert_eq!(reason(held.exec("true").await), ErrorReason::InvalidToken);
        assert!(client().revocations().await?.contains(&revocation));
        assert_eq!(
            reason(client().with_token("x.y.z")?.who_am_i().await),
            ErrorReason::InvalidToken
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_snapshot_starts_other_sandboxes() {
    let (client, name) = (client(), unique());
    in_sandbox(async |sandbox| {
        sandbox.write_file("ready", "yes").await?;
        let snapshot = sandbox.snapshot(Some(&name)).await?;
        assert!(client.snapshots().await?.iter().any(|listed| listed.name == name));
        let read = async |copy: sandgate_client::Sandbox| copy.read_file("ready").await;
        assert_eq!(client.managed(SandboxSpec::new(snapshot.image), read).await?, b"yes");
        client.delete_snapshot(&name).await
    })
    .await;
}

const HALF_CLOSING_SERVER: &str = "
import socket
server = socket.create_server(('127.0.0.1', 8000))
print('ready', flush=True)
first, _ = server.accept()
first.sendall(first.makefile('rb').read().upper())
first.close()
second, _ = server.accept()
second.shutdown(socket.SHUT_WR)
print(second.makefile().read())
";

#[tokio::test]
async fn a_forwarded_port_half_closes_both_ways() {
    in_sandbox(async |sandbox| {
        assert_eq!(reason(sandbox.connect(8000).await), ErrorReason::PortUnreachable);
        let mut server = sandbox.spawn(["python3", "-c", HALF_CLOSING_SERVER]).await?;
        server.next().await.unwrap()?;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let forwarded = sandbox.clone();
        tokio::spawn(async move { forwarded.forward_port(listener, 8000, drop).await });

        let (mut first, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        first.write_all("ping".repeat(500_000).as_bytes()).await.unwrap();
        first.shutdown().await.unwrap();
        first.read_to_string(&mut answer).await.unwrap();
        assert!(answer == "PING".repeat(500_000));

        let mut second = sandbox.connect(8000).await?;
        assert_eq!(second.read(&mut [0]).await.unwrap(), 0);
        second.write_all(b"late").await.unwrap();
        drop(second);
        assert_eq!(server.output().await?.text().trim(), "late");
        Ok(())
    })
    .await;
}

const REPORTING_SERVER: &str = "
import socket
server = socket.create_server(('127.0.0.1', 8000))
print('ready', flush=True)
cut, _ = server.accept()
cut.sendall(b'x')
server.accept()[0].close()
try:
    print(cut.recv(1))
except ConnectionResetError:
    print('reset')
";

#[tokio::test]
async fn a_local_reset_is_reported_and_reaches_the_server_as_one() {
    in_sandbox(async |sandbox| {
        let mut server = sandbox.spawn(["python3", "-c", REPORTING_SERVER]).await?;
        server.next().await.unwrap()?;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (report, mut errors) = tokio::sync::mpsc::unbounded_channel();
        let on_error = move |error| report.send(error).unwrap();
        tokio::spawn(async move { sandbox.forward_port(listener, 8000, on_error).await });

        let mut cut = TcpStream::connect(address).await.unwrap();
        cut.read_exact(&mut [0]).await.unwrap();
        let mut whole = TcpStream::connect(address).await.unwrap();
        whole.shutdown().await.unwrap();
        whole.read_to_end(&mut Vec::new()).await.unwrap();

        cut.set_zero_linger().unwrap();
        drop(cut);
        assert_eq!(server.output().await?.text().trim(), "reset");
        assert_eq!(errors.recv().await.unwrap().kind(), std::io::ErrorKind::ConnectionReset);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_history_has_a_commands_exit() {
    in_sandbox(async |sandbox| {
        sandbox.exec("exit 3").await?;
        let (sandbox, newest_first) = (sandbox.id().to_owned(), true);
        let request =
            sandgate_client::v1::ListHistoryRequest { sandbox, newest_first, ..Default::default() };
        let events = client().history(request).await?.events;
        assert_eq!(events[0].exit.map(|exit| exit.code), Some(3));
        Ok(())
    })
    .await;
}
