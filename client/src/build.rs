//! Builds an image. The controller decides what a `.dockerignore` leaves out.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::PermissionsExt,
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use sandgate_proto::{
    limits::CHUNK_BYTES,
    v1::{self, EntryHeader, EntryPart, ErrorReason, FileKind, build_image_response::Event},
};
use tokio::{sync::mpsc, task::spawn_blocking, try_join};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    Client, Error, Result,
    error::required,
    transfer::join,
    transport::{ResponseStream, Transport, call, proto_duration},
};

const MAX_UPLOADS: usize = 3;
/// Of a Dockerfile or a `.dockerignore`, no more is read. The controller refuses less than this.
const MAX_FILE_BYTES: u64 = 300 << 10;
/// So many paths of any length fit a request.
const PATHS_PER_REQUEST: usize = 200;

/// A build from a Dockerfile. Nothing happens until [`Build::run`].
#[must_use]
pub struct Build {
    transport: Transport,
    context: PathBuf,
    dockerfile: PathBuf,
    request: v1::BuildImageRequest,
    on_log: Box<dyn Fn(&str) + Send + Sync>,
}

/// An image from a Dockerfile. It is listed and deleted as a snapshot.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BuiltImage {
    /// Its `image` goes into a spec.
    pub snapshot: v1::Snapshot,
    /// The image existed, and nothing was built.
    pub cached: bool,
}

impl Client {
    /// Builds an image of the caller's from a folder, or finds the one that the same content gave.
    pub fn build(&self, context: impl Into<PathBuf>) -> Build {
        Build {
            transport: self.transport.clone(),
            context: context.into(),
            dockerfile: "Dockerfile".into(),
            request: Default::default(),
            on_log: Box::new(|_| ()),
        }
    }
}

impl Build {
    /// Relative to the context, or absolute. It may lie outside. Default: `Dockerfile`.
    pub fn dockerfile(mut self, path: impl Into<PathBuf>) -> Self {
        self.dockerfile = path.into();
        self
    }

    pub fn build_arg(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.build_args.insert(name.into(), value.into());
        self
    }

    /// The stage to build. Default: the last.
    pub fn target(mut self, stage: impl Into<String>) -> Self {
        self.request.target = stage.into();
        self
    }

    /// The network of RUN. Default: the engine's for an administrator, and none for others.
    pub fn network(mut self, network: impl Into<String>) -> Self {
        self.request.network = network.into();
        self
    }

    pub fn platform(mut self, platform: impl Into<String>) -> Self {
        self.request.platform = platform.into();
        self
    }

    /// Default: an hour.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.timeout = Some(proto_duration(timeout));
        self
    }

    pub fn no_cache(mut self, no_cache: bool) -> Self {
        self.request.no_cache = no_cache;
        self
    }

    /// `observer` gets each piece of the log.
    pub fn on_log(mut self, observer: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_log = Box::new(observer);
        self
    }

    /// Dropping this future stops the build.
    pub async fn run(mut self) -> Result<BuiltImage> {
        let (context, dockerfile) = (self.context.clone(), self.context.join(&self.dockerfile));
        let dockerignore;
        (self.request.dockerfile, dockerignore) =
            join(spawn_blocking(move || read_instructions(&context, &dockerfile))).await?;
        let headers: Arc<[_]> = self.wanted_entries(&dockerignore).await?.into();
        let mut uploads = 0;
        loop {
            let put = || self.put_context(dockerignore.clone(), headers.clone());
            self.request.context_id = self.transport.retry().run(put).await?;
            uploads += 1;
            match self.transport.retry().run(|| self.follow()).await {
                Err(error)
                    if error.reason() == Some(ErrorReason::BuildContextNotFound)
                        && uploads < MAX_UPLOADS => {}
                result => return result,
            }
        }
    }

    /// It never opens a directory that is ignored.
    async fn wanted_entries(&self, dockerignore: &Bytes) -> Result<Vec<EntryHeader>> {
        let (mut headers, mut pending) = (Vec::new(), Vec::new());
        let mut wanted = vec![Bytes::new()];
        loop {
            let context = self.context.clone();
            let (described, below) =
                join(spawn_blocking(move || describe(&context, wanted))).await?;
            headers.extend(described);
            pending.extend(below);
            if pending.is_empty() {
                return Ok(headers);
            }
            let paths = pending.split_off(pending.len().saturating_sub(PATHS_PER_REQUEST));
            let request =
                v1::FilterBuildContextRequest { dockerignore: dockerignore.clone(), paths };
            let answers = call!(self.transport, builds.filter_build_context, request)?.wanted;
            let answers = request.paths.into_iter().zip(answers);
            wanted = answers.filter_map(|(path, is_wanted)| is_wanted.then_some(path)).collect();
        }
    }

    async fn put_context(
        &self,
        dockerignore: Bytes,
        headers: Arc<[EntryHeader]>,
    ) -> Result<String> {
        let (requests, receiver) = mpsc::channel(1);
        let context = self.context.clone();
        let send = join(spawn_blocking(move || send(&context, dockerignore, &headers, &requests)));
        let mut builds = self.transport.builds();
        let call = async { Ok(builds.put_build_context(ReceiverStream::new(receiver)).await?) };
        Ok(try_join!(send, call)?.1.into_inner().context_id)
    }

    async fn follow(&self) -> Result<BuiltImage> {
        let response = self.transport.builds().build_image(self.request.clone()).await?;
        let (mut messages, mut built) = (ResponseStream::from(response), None);
        while let Some(message) = messages.next().await? {
            match message.event {
                Some(Event::Log(text)) => (self.on_log)(&text),
                Some(Event::Built(image)) => built = Some(image),
                _ => {}
            }
        }
        let v1::BuiltImage { snapshot, cached } = required(built, "result")?;
        Ok(BuiltImage { snapshot: required(snapshot, "image")?, cached })
    }
}

/// The Dockerfile, and the `.dockerignore` that goes with it.
fn read_instructions(context: &Path, dockerfile: &Path) -> Result<(Bytes, Bytes)> {
    let read = |path: &Path| {
        let mut content = Vec::new();
        let read =
            File::open(path).and_then(|it| it.take(MAX_FILE_BYTES).read_to_end(&mut content));
        read.map(|_| Bytes::from(content)).map_err(|error| Error::local("read", path, error))
    };
    let candidates =
        [dockerfile.with_added_extension("dockerignore"), context.join(".dockerignore")];
    let dockerignore = candidates.iter().find(|path| path.exists()).map(|path| read(path));
    Ok((read(dockerfile)?, dockerignore.transpose()?.unwrap_or_default()))
}

/// The entries at these paths, and the paths within them. Pipes, sockets and devices are left out.
fn describe(context: &Path, paths: Vec<Bytes>) -> Result<(Vec<EntryHeader>, Vec<Bytes>)> {
    let (mut headers, mut below) = (Vec::new(), Vec::new());
    for relative_path in paths {
        let relative = Path::new(OsStr::from_bytes(&relative_path));
        // For the empty path this ends in a slash, so the context itself may be a link.
        let local = context.join(relative);
        let mut read = || {
            let metadata = fs::symlink_metadata(&local)?;
            let mode = Some(metadata.permissions().mode() & 0o7777);
            let mut header =
                EntryHeader { relative_path: relative_path.clone(), mode, ..Default::default() };
            if metadata.is_dir() {
                header.set_kind(FileKind::Directory);
                for entry in fs::read_dir(&local)? {
                    below
                        .push(relative.join(entry?.file_name()).into_os_string().into_vec().into());
                }
            } else if metadata.is_symlink() {
                header.set_kind(FileKind::Symlink);
                header.link_target = fs::read_link(&local)?.into_os_string().into_vec().into();
            } else if metadata.is_file() {
                header.set_kind(FileKind::File);
            } else {
                return Ok(None);
            }
            Ok::<_, io::Error>(Some(header))
        };
        headers.extend(read().map_err(|error| Error::local("read", &local, error))?);
    }
    Ok((headers, below))
}

/// Small files share a message. If the call ends early, its answer says why.
fn send(
    context: &Path,
    dockerignore: Bytes,
    headers: &[EntryHeader],
    requests: &mpsc::Sender<v1::PutBuildContextRequest>,
) -> Result<()> {
    const PART_OVERHEAD_BYTES: usize = 64;
    let (mut request, mut bytes) =
        (v1::PutBuildContextRequest { dockerignore, parts: Vec::new() }, 0);
    for header in headers {
        let local = context.join(OsStr::from_bytes(&header.relative_path));
        let read_error = |error| Error::local("read", &local, error);
        let file = (header.kind() == FileKind::File).then(|| File::open(&local));
        let file = file.transpose().map_err(read_error)?;
        bytes += header.relative_path.len() + header.link_target.len() + PART_OVERHEAD_BYTES;
        let (mut header, mut last) = (Some(header.clone()), false);
        while !last {
            let mut data = Vec::new();
            if let Some(file) = &file {
                file.take(CHUNK_BYTES as u64).read_to_end(&mut data).map_err(read_error)?;
            }
            (bytes, last) = (bytes + data.len(), data.len() < CHUNK_BYTES);
            request.parts.push(EntryPart {
                header: header.take(),
                data: data.into(),
                last,
                error: None,
            });
            if bytes >= CHUNK_BYTES {
                bytes = 0;
                if requests.blocking_send(std::mem::take(&mut request)).is_err() {
                    return Ok(());
                }
            }
        }
    }
    drop(requests.blocking_send(request));
    Ok(())
}
