//! The service on a real directory. What depends on the user's rights is tested end to end.

mod patterns;
mod searching;
mod text;
mod transfers;

use std::{
    fs,
    path::{Path, PathBuf},
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tempfile::TempDir;
use tonic::{Request, Response, Status};

use super::Service;
use crate::seeded::seeded;

struct Fixture {
    dir: TempDir,
    service: Service,
}

impl Fixture {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self {
            service: Service::new(dir.path().to_owned(), Default::default(), Default::default()),
            dir,
        }
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    fn pipe(&self, name: &str) {
        rustix::fs::mkfifoat(rustix::fs::CWD, self.path(name), rustix::fs::Mode::RWXU).unwrap();
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.dir.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

/// Makes a call, and gives its response or the reason of its failure.
fn call<Q, R, F>(method: impl FnOnce(Request<Q>) -> F, request: Q) -> Result<R, ErrorReason>
where
    F: Future<Output = Result<Response<R>, Status>>,
{
    block_on(method(Request::new(request)))
        .map(Response::into_inner)
        .map_err(|status| Failure::from_status(&status).unwrap().reason)
}
