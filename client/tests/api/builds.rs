use std::fs;

use sandgate_client::{ErrorReason, SandboxSpec};

use super::{client, image, in_sandbox_of, reason};

#[tokio::test]
async fn a_build_gives_an_image_or_names_the_step_that_failed() {
    let folder = tempfile::tempdir().unwrap();
    let dockerfile = format!("FROM {}\nARG CODE\nRUN echo $CODE >/code; exit $CODE", image());
    fs::write(folder.path().join("other"), dockerfile).unwrap();
    let build = |code| client().build(folder.path()).dockerfile("other").build_arg("CODE", code);

    // A build must be able to run as a task of its own.
    let built = tokio::spawn(build("0").run()).await.unwrap().unwrap();
    assert!(!built.cached && build("0").run().await.unwrap().cached);
    in_sandbox_of(SandboxSpec::new(&built.snapshot.image), async |sandbox| {
        assert_eq!(sandbox.exec("cat /code").await?.text(), "0\n");
        Ok(())
    })
    .await;
    assert_eq!(reason(build("3").run().await), ErrorReason::BuildFailed);
    client().delete_snapshot(&built.snapshot.name).await.unwrap();
}
