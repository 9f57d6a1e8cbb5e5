use std::time::Duration;

use sandgate_client::{Backend, ErrorReason, GrepOptions, v1::read_text_response::Content};

use crate::{eventually, in_sandbox, in_sandbox_of, reason, spec};

#[tokio::test]
async fn the_file_tools_work_in_the_backends_directory() {
    in_sandbox(async |sandbox| {
        let backend = Backend::new(sandbox).with_working_dir("/tmp/job");
        backend.write("src/a.txt", "red\r\ngreen\r\n").await?;
        assert_eq!(backend.edit("src/a.txt", "red\ngreen", "red\nteal", false).await?, 1);
        let page = backend.read("src/a.txt", 1, None).await?;
        assert!(matches!(page, Content::Text(page) if page.text == "teal"));
        assert_eq!(backend.ls("src").await?[0].path, "/tmp/job/src/a.txt");
        assert_eq!(backend.glob("*.txt", None).await?.matches[0].path, "/tmp/job/src/a.txt");
        assert_eq!(backend.grep("teal", GrepOptions::default()).await?.matches[0].line, 2);
        let narrow = GrepOptions::default().path("src").glob("*.txt").max_count(1);
        assert_eq!(backend.grep("e", narrow).await?.matches.len(), 1);
        let elsewhere = GrepOptions::default().exclude_dirs(&["src"]).include_git();
        assert_eq!(backend.grep("teal", elsewhere).await?.matches, []);
        let relative = Backend::new(backend.sandbox().clone()).with_working_dir("job");
        assert!(relative.describe().contains("in /workspace/job,"));
        assert_eq!(backend.execute("cat src/a.txt", None).await.output, "red\r\nteal\r\n");

        assert_eq!(reason(backend.delete("").await), ErrorReason::InvalidArgument);
        backend.delete("src").await?;
        assert_eq!(reason(backend.ls("src").await), ErrorReason::FileNotFound);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn execute_answers_for_every_ending() {
    in_sandbox_of(spec().mem_limit("128m"), async |sandbox| {
        let backend = Backend::new(sandbox.clone()).with_max_output_bytes(1000);
        assert!(
            backend.describe().contains("128 MiB") && backend.describe().contains("no network")
        );
        let merged = backend.execute("echo a; echo b >&2; echo c; exit 124", None).await;
        assert_eq!(
            (&*merged.output, merged.exit_code, merged.truncated),
            ("a\nb\nc\n", 124, false)
        );
        assert_eq!(backend.execute("", None).await.exit_code, 0);

        let long = backend.execute("echo first; yes € | head -n 99999; echo last", None).await;
        assert!(long.truncated && long.output.contains(" bytes truncated] ...\n"));
        assert!(!long.output.contains('\u{fffd}'));
        assert!(long.output.starts_with("first\n") && long.output.ends_with("last\n"));

        let late = backend.execute("printf begun; sleep 600", Some(Duration::from_secs(2))).await;
        assert!(late.output.starts_with("begun\n[The command timed out after 2 s"), "{late:?}");
        assert_eq!(late.exit_code, 124);
        let refused = backend.execute("touch ran", Some(Duration::ZERO)).await;
        assert!(refused.exit_code == 1 && sandbox.stat("ran").await.is_err());

        let killed = backend.execute("python3 -c \"b'x' * (512 << 20)\"", None).await;
        assert!(killed.exit_code == 137 && killed.output.contains("memory limit of 128 MiB"));

        sandbox.destroy().await?;
        assert!(backend.execute("echo hi", None).await.output.starts_with("Sandbox error:"));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_limit_beyond_one_response_gives_the_same_text() {
    in_sandbox(async |sandbox| {
        let backend = Backend::new(sandbox).with_max_output_bytes(4 << 20);
        let command = "head -c 5M /dev/zero; sleep 600";
        let result = backend.execute(command, Some(Duration::from_secs(5))).await;
        assert_eq!((result.exit_code, result.truncated), (124, true));
        let notes = result.output.replace('\0', "");
        assert!(notes.starts_with("\n... [1048576 bytes truncated] ...\n\n[The command timed out"));
        assert_eq!(result.output.len() - notes.len(), 4 << 20);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_dropped_execute_cancels_its_command() {
    in_sandbox(async |sandbox| {
        let backend = Backend::new(sandbox.clone());
        let task = tokio::spawn(async move { backend.execute("sleep 600", None).await });
        eventually(async || Ok(!sandbox.processes().await?.is_empty())).await;
        task.abort();
        eventually(async || Ok(sandbox.processes().await?[0].exit.is_some())).await;
        let exit = sandbox.processes().await?[0].exit.unwrap();
        // The disconnect grace would have ended it only after 60 s.
        assert!(exit.cancelled && exit.duration.unwrap().seconds < 60);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn commands_run_under_bash_unless_that_is_turned_off() {
    in_sandbox(async |sandbox| {
        let backend = Backend::new(sandbox);
        assert_eq!(backend.execute("echo {a,b}", None).await.output, "a b\n");
        assert!(!backend.describe().contains("under sh"));
        let backend = backend.with_prefer_bash(false);
        assert_eq!(backend.execute("echo {a,b}", None).await.output, "{a,b}\n");
        assert!(backend.describe().contains("under sh"));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn text_in_an_old_encoding_is_read_and_edited_in_place() {
    in_sandbox(async |sandbox| {
        sandbox.write_file("a.c", &b"/* caf\xe9 */\nint answer = 41;\n"[..]).await?;
        let backend = Backend::new(sandbox.clone());
        let page = backend.read("a.c", 0, None).await?;
        assert!(matches!(page, Content::Text(page) if page.text.contains("café")));
        assert!(!matches!(sandbox.read_text("a.c", 0, None).await?, Content::Text(_)));
        backend.edit("a.c", "41", "42", false).await?;
        assert_eq!(sandbox.read_file("a.c").await?, b"/* caf\xe9 */\nint answer = 42;\n");
        Ok(())
    })
    .await;
}
