use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
        net::UnixListener,
    },
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use sandgate_client::{Command, Error, ErrorReason};

use crate::{in_sandbox, noise, reason};

/// Path, mode, link target and content.
type Entry = (PathBuf, u32, Option<PathBuf>, Option<Vec<u8>>);

fn tree(root: &Path) -> Vec<Entry> {
    let describe = |entry: walkdir::DirEntry| {
        let (path, mode) = (entry.path(), entry.metadata().unwrap().permissions().mode());
        (
            path.strip_prefix(root).unwrap().into(),
            mode,
            fs::read_link(path).ok(),
            fs::read(path).ok(),
        )
    };
    walkdir::WalkDir::new(root).sort_by_file_name().into_iter().flatten().map(describe).collect()
}

#[tokio::test]
async fn a_tree_goes_both_ways_with_modes_links_and_odd_names() {
    let local = tempfile::tempdir().unwrap();
    let (source, copy) = (local.path().join("source"), local.path().join("new/copy"));
    fs::create_dir_all(source.join("a/empty")).unwrap();
    // A Mac's filesystem refuses a name that is not UTF-8.
    let latin: &[u8] = if cfg!(target_os = "macos") { b"latin" } else { b"latin\xe9" };
    for name in [&b"-n"[..], b"line\nbreak", latin, "報告 📄".as_bytes()] {
        fs::write(source.join("a").join(OsStr::from_bytes(name)), name).unwrap();
    }
    for size in [0, 256 << 10, (3 << 20) + 1] {
        fs::write(source.join(size.to_string()), noise(size)).unwrap();
    }
    symlink("../absent", source.join("dangling")).unwrap();
    symlink("a", source.join("to-directory")).unwrap();
    for (path, mode) in [("0", 0o750), ("a", 0o555), ("", 0o710)] {
        fs::set_permissions(source.join(path), Permissions::from_mode(mode)).unwrap();
    }
    in_sandbox(async |sandbox| {
        let sent = sandbox.upload_dir(&source, "deep/tree").await?;
        assert_eq!(sandbox.download_dir("deep/tree", &copy).await?, sent);
        assert!(tree(&copy) == tree(&source));

        let mode = sandbox.stat(".").await?.mode;
        sandbox.upload_dir(&source, ".").await?;
        assert_eq!(sandbox.stat(".").await?.mode, mode);
        Ok(())
    })
    .await;
    for root in [source, copy] {
        fs::set_permissions(root.join("a"), Permissions::from_mode(0o700)).unwrap();
    }
}

#[tokio::test]
async fn a_new_destination_gets_the_trees_mode_however_it_is_spelled() {
    let local = tempfile::tempdir().unwrap();
    in_sandbox(async |sandbox| {
        sandbox.exec(Command::argv(["mkdir", "-m", "710", "private"])).await?;
        for spelling in ["plain", "slash/", "dot/."] {
            let copy = local.path().join(spelling);
            sandbox.download_dir("private", &copy).await?;
            assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o710, "{spelling}");
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_read_only_tree_can_be_sent_again() {
    let local = tempfile::tempdir().unwrap();
    let set_mode = |mode| fs::set_permissions(local.path(), Permissions::from_mode(mode)).unwrap();
    in_sandbox(async |sandbox| {
        for name in ["first", "second"] {
            fs::write(local.path().join(name), name).unwrap();
            set_mode(0o555);
            let sent = sandbox.upload_dir(local.path(), "tree").await;
            set_mode(0o700);
            sent?;
        }
        assert_eq!(sandbox.read_file("tree/second").await?, b"second");
        assert_eq!(sandbox.stat("tree").await?.mode, 0o555);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_bad_entry_fails_alone() {
    let local = tempfile::tempdir().unwrap();
    let path = |name: &str| local.path().join(name);
    in_sandbox(async |sandbox| {
        let written = sandbox.put_files([("a", "1"), ("/tmp", "2"), ("b/c", "")]).await?;
        let reasons: Vec<_> = written.into_iter().map(|one| one.err()?.reason()).collect();
        assert_eq!(reasons, [None, Some(ErrorReason::IsDirectory), None]);
        let read = sandbox.get_files(["a", "absent", "b/c"]).await?;
        let contents: Vec<_> = read.into_iter().map(Result::ok).collect();
        assert_eq!(contents, [Some(b"1".to_vec()), None, Some(Vec::new())]);

        assert_eq!(reason(sandbox.download("absent", path("x")).await), ErrorReason::FileNotFound);
        assert_eq!(reason(sandbox.download("b", path("x")).await), ErrorReason::IsDirectory);
        assert!(matches!(sandbox.upload(path("x"), "x").await, Err(Error::Local { .. })));

        assert_eq!(reason(sandbox.download_dir("a", path("x")).await), ErrorReason::NotADirectory);
        assert_eq!(reason(sandbox.download_dir("", path("x")).await), ErrorReason::InvalidArgument);

        let _socket = UnixListener::bind(path("socket")).unwrap();
        fs::write(path("b"), "where a directory is").unwrap();
        fs::write(path("good"), "arrives").unwrap();
        assert!(matches!(sandbox.upload_dir(path("good"), "x").await, Err(Error::Local { .. })));
        let outcome = sandbox.upload_dir(local.path(), ".").await;
        assert!(matches!(outcome, Err(Error::Incomplete(failures)) if failures.len() == 2));
        assert_eq!(sandbox.read_file("good").await?, b"arrives");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_long_listing_is_whole() {
    in_sandbox(async |sandbox| {
        // Long names fill more than one page with few files.
        let directory = vec!["d".repeat(250); 12].join("/");
        let files = (0..1500).map(|number| (format!("{directory}/{number}"), ""));
        assert!(sandbox.put_files(files).await?.iter().all(Result::is_ok));
        assert_eq!(sandbox.list_dir(&directory).await?.len(), 1500);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn files_of_any_size_are_read_whole_or_by_range() {
    in_sandbox(async |sandbox| {
        for size in [0, 3 << 20, (3 << 20) + 1] {
            sandbox.write_file_with_mode("file", noise(size), 0o751).await?;
            assert!(sandbox.read_file("file").await? == noise(size));
            assert_eq!(sandbox.stat("file").await?.mode, 0o751);
        }
        assert_eq!(sandbox.read_file_range("file", 4, 6).await?, noise(10)[4..]);
        assert_eq!(sandbox.read_file_range("file", 3 << 20, 100).await?.len(), 1);
        assert!(sandbox.read_file_range("file", 4 << 20, 100).await?.is_empty());
        let too_long = sandbox.read_file_range("file", 0, 4 << 20).await;
        assert_eq!(reason(too_long), ErrorReason::InvalidArgument);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn long_names_and_link_targets_arrive_unchanged() {
    let local = tempfile::tempdir().unwrap();
    let (source, copy) = (local.path().join("source"), local.path().join("copy"));
    let deep = source.join("é".repeat(100)).join("n".repeat(200));
    fs::create_dir_all(&deep).unwrap();
    for (name, target) in [("odd", "a//./b/".to_owned()), ("long", "/x//".repeat(100))] {
        symlink(target, deep.join(name)).unwrap();
    }
    in_sandbox(async |sandbox| {
        sandbox.upload_dir(&source, "tree").await?;
        sandbox.download_dir("tree", &copy).await.map(drop)
    })
    .await;
    // Paths compare equal after normalisation, and their debug forms do not.
    assert_eq!(format!("{:?}", tree(&copy)), format!("{:?}", tree(&source)));
}

#[tokio::test]
async fn a_file_that_shrinks_during_an_upload_fails_alone() {
    let local = tempfile::tempdir().unwrap();
    let large = fs::File::create(local.path().join("large")).unwrap();
    large.set_len(16 << 20).unwrap();
    fs::write(local.path().join("small"), "arrives").unwrap();
    in_sandbox(async |sandbox| {
        sandbox.write_file("tree/large", "old").await?;
        // So little is missing that the archive's own padding could make up for it.
        let shrink = move |_| large.set_len((16 << 20) - 1).unwrap();
        let transfer = sandbox.transfer().recursive(true).on_progress(shrink);
        let error = transfer.upload(local.path(), "tree").await.unwrap_err();
        assert!(error.to_string().contains("large: its size changed"), "{error}");
        assert!(matches!(error, Error::Incomplete(failures) if failures.len() == 1));
        assert_eq!(sandbox.read_file("tree/large").await?, b"old");
        assert_eq!(sandbox.read_file("tree/small").await?, b"arrives");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_file_that_grows_during_its_download_arrives_whole() {
    let local = tempfile::tempdir().unwrap();
    let copy = local.path().join("copy");
    in_sandbox(async |sandbox| {
        sandbox.exec("truncate -s 32M log").await?;
        // The first report of progress holds up the download until the file has grown.
        let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
        let grown = Arc::new(OnceLock::new());
        let has_grown = grown.clone();
        let transfer = sandbox.transfer().on_progress(move |_| {
            let _ = report.send(());
            has_grown.wait();
        });
        let grow = async {
            reports.recv().await;
            let outcome = sandbox.exec("printf end >>log").await;
            grown.set(()).unwrap();
            outcome
        };
        let (progress, _) = tokio::try_join!(transfer.download("log", &copy), grow)?;
        assert_eq!(progress.bytes, (32 << 20) + 3);
        Ok(())
    })
    .await;
}
