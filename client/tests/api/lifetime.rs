//! A moved deadline, an update, and a sandbox that resumes.

use std::time::Duration;

use sandgate_client::{
    Backend, ErrorReason, Secret, Service, Update,
    v1::{SandboxStatus, StopReason},
};

use crate::{client, eventually, image, in_sandbox, in_sandbox_of, reason, spec};

#[tokio::test]
async fn extend_moves_the_deadline_of_a_running_sandbox() {
    in_sandbox(async |mut sandbox| {
        let before = sandbox.state().expires_at.unwrap().seconds;
        sandbox.extend(Duration::from_secs(3 * 3600)).await?;
        assert!(sandbox.state().expires_at.unwrap().seconds > before + 3600);
        sandbox.stop().await?;
        let refused = sandbox.extend(Duration::from_secs(60)).await;
        assert_eq!(reason(refused), ErrorReason::SandboxNotRunning);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_handle_from_before_an_idle_stop_still_works() {
    let spec = spec().idle_timeout(Duration::from_secs(3)).resume_on_use(true);
    in_sandbox_of(spec, async |sandbox| {
        let has_stopped = async || {
            let state = client().get(sandbox.id()).await?.state().clone();
            Ok(state.status() == SandboxStatus::Stopped && state.stop_reason() == StopReason::Idle)
        };
        sandbox.write_file("kept", "still here\n").await?;
        eventually(has_stopped).await;
        let result = Backend::new(sandbox.clone()).execute("cat kept", None).await;
        assert!(result.output.contains("still here\n") && result.output.contains("processes"));

        eventually(has_stopped).await;
        sandbox.move_path("kept", "moved").await?;
        assert_eq!(sandbox.read_file("moved").await?, b"still here\n");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn update_changes_the_secrets_and_hosts_of_a_running_sandbox() {
    let secret = || Secret::value("hunter2").host("api.invalid");
    in_sandbox_of(spec().secret("OLD", secret()), async |mut sandbox| {
        let update = Update::new().secret("NEW", secret()).remove_secret("OLD");
        sandbox.update(update.allow_hosts(["other.invalid"])).await?;
        let shown = sandbox.exec("echo ${OLD:-gone} $NEW").await?;
        assert!(shown.text().starts_with("gone sandgate_secret_"));
        assert_eq!(sandbox.state().limits.as_ref().unwrap().allow_hosts, ["other.invalid"]);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_service_is_ready_when_the_create_returns() {
    let web = Service::new(image())
        .command(["sh", "-c", "sleep 0.3; echo $A | tee /tmp/up; exec sleep 999"])
        .env("A", "up")
        .ready("ls /tmp/up");
    in_sandbox_of(spec().service("web", web), async |sandbox| {
        let logs = sandbox.service("web").await?.logs().await?;
        assert_eq!((&logs.output[..], logs.exit), (&b"up\n"[..], None));
        assert_eq!(reason(sandbox.service("db").await), ErrorReason::InvalidArgument);
        Ok(())
    })
    .await;
}
