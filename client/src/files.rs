//! Calls that work on files where they are. A relative path resolves against the sandbox's
//! working directory.

use sandgate_proto::v1::{self, read_text_response::Content};

use crate::{
    Result, Sandbox,
    error::{check_result_size, required},
    transport::{call, call_once},
};

/// Limits the search of [`Sandbox::grep`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct GrepOptions<'a> {
    pub(crate) path: Option<&'a str>,
    pub(crate) glob: Option<&'a str>,
    pub(crate) max_count: Option<u64>,
    pub(crate) exclude_dirs: &'a [&'a str],
    pub(crate) include_git: bool,
}

impl<'a> GrepOptions<'a> {
    /// A file or a directory. Default: the working directory.
    pub fn path(self, path: &'a str) -> Self {
        Self { path: Some(path), ..self }
    }

    /// Searches only the files that match this pattern.
    pub fn glob(self, pattern: &'a str) -> Self {
        Self { glob: Some(pattern), ..self }
    }

    /// The most matches to return, over all files.
    pub fn max_count(self, count: u64) -> Self {
        Self { max_count: Some(count), ..self }
    }

    /// Leaves out the directories with these names, which may hold `*` and `?`, at any depth.
    pub fn exclude_dirs(self, names: &'a [&'a str]) -> Self {
        Self { exclude_dirs: names, ..self }
    }

    /// Searches directories named `.git` too.
    pub fn include_git(self) -> Self {
        Self { include_git: true, ..self }
    }
}

impl Sandbox {
    /// Describes a path, or what it points to if it is a link.
    pub async fn stat(&self, path: &str) -> Result<v1::FileInfo> {
        self.file_info(path, true).await
    }

    /// Describes a path itself, even if it is a link.
    pub async fn lstat(&self, path: &str) -> Result<v1::FileInfo> {
        self.file_info(path, false).await
    }

    async fn file_info(&self, path: &str, follow_links: bool) -> Result<v1::FileInfo> {
        let request = v1::StatRequest {
            sandbox_id: self.id().into(),
            path: path.into(),
            follow_links,
            user: self.user().into(),
        };
        required(call!(self.transport(), files.stat, request)?.info, "file")
    }

    /// Lists a whole directory, sorted by name.
    pub async fn list_dir(&self, path: &str) -> Result<Vec<v1::FileInfo>> {
        let mut request = v1::ListDirRequest {
            sandbox_id: self.id().into(),
            path: path.into(),
            user: self.user().into(),
            ..Default::default()
        };
        let (mut entries, mut bytes) = (Vec::new(), 0);
        loop {
            let page = call!(self.transport(), files.list_dir, request)?;
            let is_empty = page.entries.is_empty();
            for entry in page.entries {
                bytes += size_of_val(&entry) + entry.path.len() + entry.link_target.len();
                entries.push(entry);
            }
            check_result_size(bytes, "list a part of it with `glob`")?;
            if page.next_page_token.is_empty() {
                return Ok(entries);
            }
            if is_empty && page.next_page_token == request.page_token {
                return Err(crate::Error::Protocol("the listing does not advance".to_owned()));
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Reads `limit` lines (default 2000) after skipping `offset` lines. A small binary file is
    /// returned whole.
    pub async fn read_text(&self, path: &str, offset: u64, limit: Option<u64>) -> Result<Content> {
        self.read_page(self.page_request(path, offset, limit)).await
    }

    pub(crate) fn page_request(
        &self,
        path: &str,
        offset: u64,
        limit: Option<u64>,
    ) -> v1::ReadTextRequest {
        v1::ReadTextRequest {
            sandbox_id: self.id().into(),
            path: path.into(),
            offset,
            limit,
            user: self.user().into(),
            ..Default::default()
        }
    }

    pub(crate) async fn read_page(&self, request: v1::ReadTextRequest) -> Result<Content> {
        required(call!(self.transport(), files.read_text, request)?.content, "content")
    }

    /// The regular files below `path` (default: the working directory) that match a pattern.
    pub async fn glob(&self, pattern: &str, path: Option<&str>) -> Result<v1::GlobResponse> {
        let request = v1::GlobRequest {
            sandbox_id: self.id().into(),
            pattern: pattern.into(),
            path: path.unwrap_or_default().into(),
            user: self.user().into(),
        };
        call!(self.transport(), files.glob, request)
    }

    /// The lines that hold a literal string.
    pub async fn grep(&self, text: &str, options: GrepOptions<'_>) -> Result<v1::GrepResponse> {
        let request = v1::GrepRequest {
            sandbox_id: self.id().into(),
            pattern: text.into(),
            path: options.path.unwrap_or_default().into(),
            glob: options.glob.unwrap_or_default().into(),
            max_count: options.max_count,
            exclude_dirs: options.exclude_dirs.iter().map(|&name| name.into()).collect(),
            include_git: options.include_git,
            user: self.user().into(),
        };
        call!(self.transport(), files.grep, request)
    }

    /// Replaces literal text, and returns the number of replacements. Without `replace_all`, the
    /// text must occur exactly once.
    pub async fn edit_file(
        &self,
        path: &str,
        old_text: &str,
        new_text: &str,
        replace_all: bool,
    ) -> Result<u64> {
        self.send_edit(self.edit_request(path, old_text, new_text, replace_all)).await
    }

    pub(crate) fn edit_request(
        &self,
        path: &str,
        old_text: &str,
        new_text: &str,
        replace_all: bool,
    ) -> v1::EditFileRequest {
        v1::EditFileRequest {
            sandbox_id: self.id().into(),
            path: path.into(),
            old_text: old_text.into(),
            new_text: new_text.into(),
            replace_all,
            user: self.user().into(),
            ..Default::default()
        }
    }

    pub(crate) async fn send_edit(&self, request: v1::EditFileRequest) -> Result<u64> {
        Ok(call_once!(self, files.edit_file, request)?.occurrences)
    }

    /// Makes a directory with its missing parents. Succeeds if the directory exists.
    pub async fn make_dir(&self, path: &str) -> Result<()> {
        self.send_make_dir(path, None).await
    }

    /// As [`make_dir`](Self::make_dir), with permission bits such as `0o700` for a new directory.
    pub async fn make_dir_with_mode(&self, path: &str, mode: u32) -> Result<()> {
        self.send_make_dir(path, Some(mode)).await
    }

    async fn send_make_dir(&self, path: &str, mode: Option<u32>) -> Result<()> {
        let request = v1::MakeDirRequest {
            sandbox_id: self.id().into(),
            path: path.into(),
            mode,
            user: self.user().into(),
        };
        call!(self.transport(), files.make_dir, request).map(drop)
    }

    /// Renames a file, a link or a directory atomically, and makes the target's missing parents. It
    /// replaces a file or an empty directory at `target`. Both must be on one filesystem.
    pub async fn move_path(&self, source: &str, target: &str) -> Result<()> {
        let request = v1::MovePathRequest {
            sandbox_id: self.id().into(),
            source: source.into(),
            target: target.into(),
            user: self.user().into(),
            ..Default::default()
        };
        call_once!(self, files.move_path, request).map(drop)
    }

    /// Removes a file, a link or an empty directory.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.remove_path(path, false).await
    }

    /// Removes a path with all below it. Links are not followed.
    pub async fn remove_all(&self, path: &str) -> Result<()> {
        self.remove_path(path, true).await
    }

    async fn remove_path(&self, path: &str, recursive: bool) -> Result<()> {
        let request = v1::RemovePathRequest {
            sandbox_id: self.id().into(),
            path: path.into(),
            recursive,
            user: self.user().into(),
            ..Default::default()
        };
        call_once!(self, files.remove_path, request).map(drop)
    }
}
