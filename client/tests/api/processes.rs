use std::{ops::Range, time::Duration};

use futures_util::StreamExt;
use sandgate_client::{Command, Error, ErrorReason, Event, ProcessControl};

use crate::{client, eventually, in_sandbox, noise, reason};

#[tokio::test]
async fn a_command_gives_its_exact_output_and_exit() {
    in_sandbox(async |sandbox| {
        let command = Command::shell(r"printf '%s\377' $A$PWD; echo no >&2; exit 3");
        let output = sandbox.exec(command.env("A", "b").cwd("/tmp")).await?;
        assert_eq!((&*output.stdout, &*output.stderr), (&b"b/tmp\xff"[..], &b"no\n"[..]));
        assert_eq!(output.exit.code, 3);
        assert_eq!(sandbox.exec(["absent-program"]).await?.exit.code, 127);
        assert_eq!(sandbox.exec("").await?.exit.code, 0);

        let slow = Command::shell("sleep 600").timeout(Duration::from_millis(100));
        assert!(sandbox.exec(slow).await?.exit.timed_out);
        let capped = sandbox.exec(Command::shell("seq 100000").max_output_bytes(100)).await?;
        assert!(capped.exit.truncated && capped.gaps.len() == 1);
        assert!(capped.text().starts_with("1\n") && capped.text().ends_with("100000\n"));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn handles_that_write_at_once_lose_nothing() {
    in_sandbox(async |sandbox| {
        let mut process = sandbox.spawn(Command::argv(["cat"]).keep_stdin_open()).await?;
        let write = async |handle: ProcessControl, bytes: Range<u8>| {
            for byte in bytes {
                handle.write(vec![byte]).await?;
            }
            Ok::<_, Error>(())
        };
        let other = sandbox.process(process.id());
        tokio::try_join!(write(process.control(), 0..100), write(other, 100..200))?;
        process.control().close_stdin().await?;
        let mut arrived = process.output().await?.stdout;
        arrived.sort_by_key(|byte| byte / 100);
        assert_eq!(arrived, Vec::from_iter(0..200));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn input_of_any_size_arrives_in_order() {
    in_sandbox(async |sandbox| {
        let input = noise(17 << 20);
        assert!(sandbox.exec(Command::argv(["cat"]).stdin(input.clone())).await?.stdout == input);
        let unread = sandbox.exec(Command::argv(["true"]).stdin(input)).await?;
        assert_eq!(unread.exit.code, 0);

        let open = Command::argv(["tail", "-c", "5"]).stdin(vec![b'a'; 2 << 20]).keep_stdin_open();
        let mut process = sandbox.spawn(open).await?;
        process.control().write("b").await?;
        let later = sandbox.process(process.id());
        later.write("cd").await?;
        process.control().write("e").await?;
        later.close_stdin().await?;
        assert_eq!(process.output().await?.text(), "abcde");

        let count = Command::argv(["wc", "-c"]).stdin(vec![0; 3 << 20]).process_id("count");
        drop(sandbox.spawn(count.detach().timeout(Duration::from_secs(60))).await?);
        assert_eq!(sandbox.attach("count", 0).await?.output().await?.text(), "3145728\n");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn dropping_a_process_cancels_it_unless_it_is_detached() {
    in_sandbox(async |sandbox| {
        let detached = Command::shell("echo begun; sleep 600").process_id("kept").detach();
        drop(sandbox.spawn(detached).await?);
        drop(sandbox.attach("kept", 0).await?);
        // Only the cancel can end it in time, not the loss of its stream.
        let owned = Command::shell("sleep 600").disconnect_grace(Duration::from_secs(600));
        drop(sandbox.spawn(owned).await?);
        eventually(async || {
            Ok(sandbox.processes().await?[1].exit.is_some_and(|exit| exit.cancelled))
        })
        .await;

        let mut kept = sandbox.attach("kept", 0).await?;
        assert!(matches!(kept.next().await, Some(Ok(Event::Stdout(_)))));
        kept.control().signal(9).await?;
        assert_eq!(kept.wait().await?.signal, 9);
        assert_eq!(sandbox.attach("kept", 2).await?.output().await?.text(), "gun\n");
        assert_eq!(reason(sandbox.attach("absent", 0).await), ErrorReason::ProcessNotFound);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_unread_handle_does_not_hold_up_a_detached_command() {
    in_sandbox(async |sandbox| {
        let mut process = sandbox.spawn(Command::shell("head -c 32M /dev/zero").detach()).await?;
        eventually(async || Ok(sandbox.processes().await?[0].exit.is_some())).await;
        let output = process.output().await?;
        assert_eq!(output.gaps[0].length + output.stdout.len() as u64, 32 << 20);
        assert!(output.exit.truncated);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_terminal_can_be_resized() {
    in_sandbox(async |sandbox| {
        let command = Command::shell("read line; stty size").terminal(24, 80).keep_stdin_open();
        let mut process = sandbox.spawn(command).await?;
        process.control().resize(50, 132).await?;
        process.control().write("\n").await?;
        assert_eq!(process.output().await?.text().trim(), "50 132");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_unread_stream_holds_up_no_other_call_and_ends_with_its_sandbox() {
    in_sandbox(async |sandbox| {
        let mut flood = sandbox.spawn(["yes"]).await?;
        eventually(async || Ok(sandbox.processes().await?[0].output_bytes > 1 << 20)).await;
        assert_eq!(sandbox.exec("echo hi").await?.text(), "hi\n");
        sandbox.destroy().await?;
        let error = flood.wait().await.unwrap_err();
        let ended = [ErrorReason::SandboxNotFound, ErrorReason::SandboxNotRunning].map(Some);
        assert!(ended.contains(&error.reason()) && error.request_id().is_some(), "{error:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_cancel_gets_through_with_1024_streams_open() {
    in_sandbox(async |sandbox| {
        let mut process = sandbox.spawn("sleep 600").await?;
        let mut others = Vec::new();
        for _ in 0..1024 {
            others.push(sandbox.spawn(Command::shell("sleep 600").process_id(process.id())).await?);
        }
        process.control().cancel().await?;
        assert!(process.wait().await?.cancelled);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_handle_learns_the_boot_id_that_it_lacks_or_that_has_changed() {
    in_sandbox(async |mut sandbox| {
        let bare = client().sandbox(sandbox.id());
        bare.exec("printf a >file").await?;
        sandbox.stop().await?;
        sandbox.start().await?;
        assert_eq!(bare.edit_file("file", "a", "aa", false).await?, 1);
        assert_eq!(sandbox.exec("cat file").await?.text(), "aa");
        assert_eq!(reason(bare.process("absent").signal(15).await), ErrorReason::ProcessNotFound);
        Ok(())
    })
    .await;
}
