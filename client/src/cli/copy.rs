//! `cp`, with the rules of docker and cp for where a copy lands.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use clap::Args;
use serde_json::json;
use walkdir::WalkDir;

use super::{
    Context,
    args::UserFlag,
    error::{CliError, CliResult, ErrorReporter},
    output,
    progress::ProgressDisplay,
};
use crate::{ErrorReason, Progress, Sandbox, Transfer, v1::FileKind};

#[derive(Args)]
pub struct CpArgs {
    /// Copy directories, with modes and links
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    user: UserFlag,
    /// A local path, or SANDBOX:PATH. DIR/. means what DIR holds
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<OsString>,
    /// As SOURCE. A copy goes into it if it is a directory or ends in a slash
    destination: OsString,
}

#[derive(Debug, PartialEq)]
enum Location {
    Local(PathBuf),
    Remote { sandbox: String, path: String },
}

impl Location {
    /// As in scp, a colon before any slash marks a remote path.
    fn parse(text: &OsStr) -> CliResult<Self> {
        let bytes = text.as_bytes();
        let refuse = |problem: &str| CliError::Message(format!("{text:?}: {problem}"));
        match bytes.iter().find(|byte| b":/".contains(byte)) {
            Some(b':') if !bytes.starts_with(b".") => {
                let parts = text.to_str().and_then(|text| text.split_once(':'));
                let (sandbox, path) =
                    parts.ok_or_else(|| refuse("a sandbox's path must be UTF-8"))?;
                let path = if path.is_empty() { "." } else { path };
                Ok(Self::Remote { sandbox: sandbox.to_owned(), path: path.to_owned() })
            }
            _ if bytes == b"-" => {
                Err(refuse("for a stream, use `sandgate exec -i` with cat or tar"))
            }
            _ if bytes.is_empty() => Err(refuse("the path is empty")),
            _ => Ok(Self::Local(text.into())),
        }
    }
}

/// The name that a source takes inside a directory. None for `DIR/.`, which means its content.
fn name_in_directory(source: &Path) -> Option<&OsStr> {
    let bytes = source.as_os_str().as_bytes();
    source.file_name().filter(|_| !bytes.ends_with(b"/.") && !bytes.ends_with(b"/./"))
}

struct Copier<'a> {
    context: &'a Context,
    args: &'a CpArgs,
}

pub async fn cp(context: &Context, args: CpArgs) -> CliResult {
    let (copier, destination) =
        (Copier { context, args: &args }, Location::parse(&args.destination)?);
    let (mut errors, mut total) = (ErrorReporter::new(context.json), Progress::default());
    for source in &args.sources {
        let copied = match (Location::parse(source)?, &destination) {
            (Location::Local(local), Location::Remote { sandbox, path }) => {
                let sandbox = args.user.sandbox(&context.client, sandbox).await?;
                copier.upload(&local, &sandbox, path).await
            }
            (Location::Remote { sandbox, path }, Location::Local(local)) => {
                let sandbox = args.user.sandbox(&context.client, &sandbox).await?;
                copier.download(&sandbox, &path, local).await
            }
            _ => {
                let rule = "one side must be SANDBOX:PATH and the other local; write a local name \
                            that has a colon as ./NAME";
                return Err(CliError::Message(rule.to_owned()));
            }
        };
        if let Some(copied) = errors.check(copied) {
            total.entries += copied.entries;
            total.bytes += copied.bytes;
        }
    }
    errors.finish()?;
    if context.json {
        output::json(&json!({ "entries": total.entries, "bytes": total.bytes }))?;
    }
    Ok(())
}

impl Copier<'_> {
    async fn upload(&self, local: &Path, sandbox: &Sandbox, remote: &str) -> CliResult<Progress> {
        self.check_recursive(local, local.is_dir())?;
        let is_directory = match sandbox.stat(remote).await {
            Ok(found) => found.kind() == FileKind::Directory,
            // The upload itself will say what is wrong, if anything is.
            Err(error) if error.reason().is_some_and(is_path_error) => false,
            Err(error) => return Err(error.into()),
        };
        let target = self.target(local, Path::new(remote), is_directory)?;
        let target = target.to_str().ok_or_else(|| {
            CliError::Message(format!("{local:?} is not UTF-8; give the copy a name of its own"))
        })?;
        let total = self.is_visible().then(|| local_bytes(local));
        self.with_progress(sandbox, local, total, async |transfer| {
            transfer.upload(local, target).await
        })
        .await
    }

    async fn download(&self, sandbox: &Sandbox, remote: &str, local: &Path) -> CliResult<Progress> {
        let (found, source) = (sandbox.stat(remote).await?, Path::new(remote));
        let is_tree = found.kind() == FileKind::Directory;
        self.check_recursive(source, is_tree)?;
        let target = self.target(source, local, local.is_dir())?;
        let total = (!is_tree).then_some(found.size);
        // If the sandbox reported a file, it must not then send a tree.
        let run =
            async |transfer: Transfer| transfer.recursive(is_tree).download(remote, target).await;
        self.with_progress(sandbox, source, total, run).await
    }

    fn check_recursive(&self, source: &Path, is_directory: bool) -> CliResult {
        if is_directory && !self.args.recursive {
            return Err(CliError::Message(format!("{} is a directory; add -r", source.display())));
        }
        Ok(())
    }

    fn target(&self, source: &Path, destination: &Path, is_directory: bool) -> CliResult<PathBuf> {
        if is_directory || destination.as_os_str().as_bytes().ends_with(b"/") {
            return Ok(destination.join(name_in_directory(source).unwrap_or_default()));
        }
        if self.args.sources.len() > 1 {
            let destination = destination.display();
            return Err(CliError::Message(format!(
                "{destination} is no directory; end it with a slash to make one"
            )));
        }
        Ok(destination.to_owned())
    }

    fn is_visible(&self) -> bool {
        !self.args.quiet && self.context.shows_progress()
    }

    async fn with_progress(
        &self,
        sandbox: &Sandbox,
        source: &Path,
        total: Option<u64>,
        run: impl AsyncFnOnce(Transfer) -> crate::Result<Progress>,
    ) -> CliResult<Progress> {
        let title =
            format!("Copying {}", source.file_name().unwrap_or(source.as_os_str()).display());
        let work = |display: ProgressDisplay| {
            let transfer = sandbox.transfer().recursive(self.args.recursive);
            run(transfer.on_progress(move |progress| display.set_bytes(progress.bytes, total)))
        };
        Ok(ProgressDisplay::during(self.is_visible(), &title, work).await?)
    }
}

fn is_path_error(reason: ErrorReason) -> bool {
    use ErrorReason::*;
    matches!(
        reason,
        FileNotFound | NotADirectory | FilePermissionDenied | FileIo | CapabilityMissing
    )
}

fn local_bytes(path: &Path) -> u64 {
    let files =
        WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn location(text: &str) -> Location {
        Location::parse(text.as_ref()).unwrap()
    }

    #[test]
    fn a_colon_before_any_slash_marks_a_sandbox() {
        let remote = |path: &str| Location::Remote { sandbox: "box".into(), path: path.into() };
        assert_eq!(location("box:t:12:z.log"), remote("t:12:z.log"));
        assert_eq!(location("box:"), remote("."));
        for local in ["./a:b", "/a:b", "dir/a:b", ".a:b", "plain"] {
            assert_eq!(location(local), Location::Local(local.into()));
        }
    }

    #[test]
    fn a_source_that_ends_in_a_dot_means_its_content() {
        for (source, name) in
            [("a/b", Some("b")), ("a/b/", Some("b")), ("a/.", None), ("..", None), ("/", None)]
        {
            assert_eq!(name_in_directory(Path::new(source)), name.map(OsStr::new), "{source}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_any_path_can_be_named_on_either_side(
            sandbox in "[a-z0-9][a-z0-9_.-]{0,8}",
            path in "([-.:/ ]|\\PC){1,12}",
        ) {
            let local = format!("./{path}");
            prop_assert_eq!(location(&local), Location::Local(local.into()));
            prop_assert_eq!(location(&format!("{sandbox}:{path}")), Location::Remote { sandbox, path });
        }
    }
}
