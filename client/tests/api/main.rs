//! The library against a real controller. `tests/run` sets SANDGATE_CONFIG and SANDGATE_TEST_IMAGE.

mod backend;
mod builds;
mod files;
mod lifetime;
mod link;
mod manual;
mod processes;
mod sandboxes;
mod spawnable;
mod users;

use std::{fmt::Debug, time::Duration};

use sandgate_client::{Client, ErrorReason, Result, Sandbox, SandboxSpec};

const TIMEOUT: Duration = Duration::from_secs(120);

fn image() -> String {
    std::env::var("SANDGATE_TEST_IMAGE").expect("SANDGATE_TEST_IMAGE is unset; use ./tests/run")
}

fn client() -> Client {
    Client::from_env().unwrap()
}

fn spec() -> SandboxSpec {
    SandboxSpec::new(image())
}

fn unique() -> String {
    format!("t{:x}", rand::random::<u64>())
}

async fn in_sandbox<F: Future<Output = Result<()>>>(test: impl FnOnce(Sandbox) -> F) {
    in_sandbox_of(spec(), test).await;
}

async fn in_sandbox_of<F>(spec: SandboxSpec, test: impl FnOnce(Sandbox) -> F)
where
    F: Future<Output = Result<()>>,
{
    let outcome = tokio::time::timeout(TIMEOUT * 2, client().managed(spec, test)).await;
    outcome.expect("the test hangs").unwrap();
}

async fn eventually(condition: impl AsyncFn() -> Result<bool>) {
    let poll = async {
        while !condition().await.unwrap() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, poll).await.expect("the condition never held");
}

#[track_caller]
fn reason<T: Debug>(outcome: Result<T>) -> ErrorReason {
    let error = outcome.unwrap_err();
    error.reason().unwrap_or_else(|| panic!("no reason: {error:?}"))
}

/// Bytes that never repeat, so that a lost, doubled or moved part changes them.
fn noise(length: usize) -> Vec<u8> {
    (0u32..).flat_map(u32::to_le_bytes).take(length).collect()
}
