//! The profile `dev`, and a user for each call.

use std::time::Duration;

use sandgate_client::{Backend, Capability, Command, ErrorReason, GrepOptions};

use crate::{client, in_sandbox, in_sandbox_of, noise, reason, spec};

#[tokio::test]
async fn all_that_a_handle_makes_belongs_to_its_user() {
    let local = tempfile::tempdir().unwrap();
    std::fs::write(local.path().join("f"), "x").unwrap();
    in_sandbox_of(spec().profile("dev"), async |sandbox| {
        let nobody = sandbox.as_user("nobody");
        nobody.make_dir("/tmp/own/dir").await?;
        nobody.write_file("/tmp/own/small", "x").await?;
        nobody.write_file("/tmp/own/large", noise(4 << 20)).await?;
        nobody.upload(local.path().join("f"), "/tmp/own/file").await?;
        nobody.upload_dir(local.path(), "/tmp/own/tree").await?;
        nobody.exec("touch /tmp/own/touched").await?;
        let owners = sandbox.exec("find /tmp/own -printf '%u\\n'").await?;
        assert_eq!(owners.text(), "nobody\n".repeat(8));
        assert_eq!(nobody.as_user("").exec("id -un").await?.text(), "root\n");

        let backend = Backend::new(nobody);
        assert_eq!(backend.execute("id -un", None).await.output, "nobody\n");
        assert!(backend.describe().contains("act as nobody"));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn each_file_call_is_checked_as_the_handles_user() {
    let local = tempfile::tempdir().unwrap();
    in_sandbox_of(spec().profile("dev"), async |sandbox| {
        sandbox.make_dir_with_mode("/tmp/tree/private", 0o700).await?;
        let (nobody, path) = (sandbox.as_user("nobody"), "/tmp/tree/private/f");
        sandbox.write_file(path, "x").await?;
        let reasons = [
            reason(nobody.stat(path).await),
            reason(nobody.list_dir("/tmp/tree/private").await),
            reason(nobody.read_file(path).await),
            reason(nobody.get_files([path]).await?.remove(0)),
            reason(nobody.read_text(path, 0, None).await),
            reason(nobody.glob("*", Some(path)).await),
            reason(nobody.grep("x", GrepOptions::default().path(path)).await),
            reason(nobody.edit_file(path, "x", "y", false).await),
            reason(nobody.move_path(path, "/tmp/moved").await),
            reason(nobody.remove(path).await),
            reason(nobody.download(path, local.path().join("f")).await),
        ];
        assert_eq!(reasons, [ErrorReason::FilePermissionDenied; 11]);
        assert!(nobody.download_dir("/tmp/tree", local.path()).await.is_err());
        assert!(!local.path().join("private/f").exists());
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_token_acts_only_as_the_users_that_it_lists() {
    in_sandbox_of(spec().profile("dev"), async |sandbox| {
        let ttl = Duration::from_secs(600);
        let grant = sandbox.delegate_with_users(&[Capability::Exec], ttl, &["nobody"]).await?;
        let held = client().with_token(&grant.token)?.get(sandbox.id()).await?;
        assert_eq!(held.as_user("nobody").exec("id -un").await?.text(), "nobody\n");
        assert_eq!(reason(held.as_user("daemon").exec("true").await), ErrorReason::UserNotAllowed);

        assert_eq!(held.exec("echo {a,b}").await?.text(), "a b\n");
        let plain = Command::shell("echo {a,b}").prefer_bash(false);
        assert_eq!(held.exec(plain).await?.text(), "{a,b}\n");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_default_profile_has_one_user_and_sh() {
    in_sandbox(async |sandbox| {
        let refused = sandbox.as_user("nobody").exec("true").await;
        assert_eq!(reason(refused), ErrorReason::UserNotAllowed);
        assert_eq!(sandbox.exec("echo {a,b}").await?.text(), "{a,b}\n");
        Ok(())
    })
    .await;
}
