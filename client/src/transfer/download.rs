//! Downloads to disk, through GetArchive.

use std::{
    iter,
    path::Path,
    sync::{Arc, Mutex},
};

use sandgate_proto::v1;
use tokio::{sync::mpsc, task::spawn_blocking};

use super::{ByteCounter, Progress, Transfer, join, unpack::Unpacker};
use crate::{Result, transport::ResponseStream};

impl Transfer {
    /// Makes `local` a copy of `remote`, and makes its parents. Whatever the sandbox sends,
    /// nothing is written outside `local`, no link is followed, and no setuid bit is set.
    pub async fn download(&self, remote: &str, local: impl AsRef<Path>) -> Result<Progress> {
        let unpacker = Unpacker::new(local.as_ref(), remote, self.recursive, &self.on_progress);
        let unpacker = Arc::new(Mutex::new(unpacker));
        let get = |received| self.get_archive(remote, unpacker.clone(), received);
        self.sandbox.retry_transfer(get).await
    }

    async fn get_archive(
        &self,
        remote: &str,
        unpacker: Arc<Mutex<Unpacker>>,
        received: ByteCounter,
    ) -> Result<Progress> {
        let request =
            v1::GetArchiveRequest { sandbox_id: self.sandbox.id().into(), path: remote.into() };
        let response = self.sandbox.transport().files().get_archive(request).await?;
        let mut messages = ResponseStream::from(response);

        let (sender, mut receiver) = mpsc::channel(1);
        let unpacking = spawn_blocking(move || {
            unpacker.lock().unwrap().unpack(iter::from_fn(|| receiver.blocking_recv()))
        });
        let receive = async move {
            while let Some(message) = messages.next().await? {
                received.add(message.data.len());
                if sender.send(message).await.is_err() {
                    // The unpacker has failed, and its result says why.
                    break;
                }
            }
            Result::<()>::Ok(())
        };
        let call_result = receive.await;
        // Also after a failed call, so that the partial file is gone before this returns.
        let unpack_result = join(unpacking).await;
        call_result.and(unpack_result)
    }
}
