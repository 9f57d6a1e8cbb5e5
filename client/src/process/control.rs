use std::sync::Arc;

use bytes::Bytes;
use sandgate_proto::{limits::CHUNK_BYTES, v1};
use tokio::sync::Mutex;

use crate::{Result, Sandbox, transport::call};

/// Writes to and signals a command, while another task reads its events. Clones are cheap.
#[derive(Clone, Debug)]
pub struct ProcessControl {
    pub(super) sandbox: Sandbox,
    id: Arc<str>,
    /// How much input the command has, if that is known. The lock keeps writes in order.
    stdin_offset: Arc<Mutex<Option<u64>>>,
}

impl ProcessControl {
    pub(super) fn new(sandbox: Sandbox, id: &str, stdin_offset: Option<u64>) -> Self {
        Self { sandbox, id: id.into(), stdin_offset: Arc::new(Mutex::new(stdin_offset)) }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns once the command can read it all. A retry doubles nothing. Handles may take
    /// turns, but only this one and its clones may write at the same time.
    pub async fn write(&self, data: impl Into<Bytes>) -> Result<()> {
        let mut offset = self.stdin_offset.lock().await;
        // Another handle may have written since, and a stale offset would pass for a retry.
        *offset = None;
        self.feed(&mut offset, data.into(), false).await
    }

    /// As `write`, and a round trip quicker, for the command's only writer.
    #[cfg(feature = "cli")]
    pub(crate) async fn write_on(&self, data: Bytes) -> Result<()> {
        self.feed(&mut *self.stdin_offset.lock().await, data, false).await
    }

    pub async fn close_stdin(&self) -> Result<()> {
        self.feed(&mut *self.stdin_offset.lock().await, Bytes::new(), true).await
    }

    /// Takes its turn now, so that the data comes before any later write.
    pub(super) async fn queue(
        &self,
        data: Bytes,
        close: bool,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (control, mut offset) = (self.clone(), self.stdin_offset.clone().lock_owned().await);
        async move { control.feed(&mut offset, data, close).await }
    }

    async fn feed(&self, known: &mut Option<u64>, mut data: Bytes, close: bool) -> Result<()> {
        // Unknown until this write ends, so that one which fails or is dropped misleads no other.
        let mut offset = match known.take() {
            Some(offset) => offset,
            None => self.send(None, Bytes::new(), false).await?,
        };
        loop {
            let chunk = data.split_to(data.len().min(CHUNK_BYTES));
            let end = offset.saturating_add(chunk.len() as u64);
            self.send(Some(offset), chunk, close && data.is_empty()).await?;
            offset = end;
            if data.is_empty() {
                *known = Some(offset);
                return Ok(());
            }
        }
    }

    async fn send(&self, offset: Option<u64>, data: Bytes, close: bool) -> Result<u64> {
        let (sandbox_id, process_id) = self.address();
        let request = v1::WriteStdinRequest { sandbox_id, process_id, offset, data, close };
        Ok(call!(self.sandbox.transport(), processes.write_stdin, ToResume, request)?.offset)
    }

    /// Sends a signal, by Linux's number, to the command and all that it started.
    pub async fn signal(&self, signal: i32) -> Result<()> {
        let (sandbox_id, process_id) = self.address();
        let request = v1::SignalRequest { sandbox_id, process_id, signal, cancel: false };
        call!(self.sandbox.transport(), processes.signal, IfUntouched, request).map(drop)
    }

    /// Ends the command and all that it started: TERM, then KILL 2 s later.
    pub async fn cancel(&self) -> Result<()> {
        let (sandbox_id, process_id) = self.address();
        let request = v1::SignalRequest { sandbox_id, process_id, signal: 0, cancel: true };
        call!(self.sandbox.transport(), processes.signal, Freely, request).map(drop)
    }

    pub async fn resize(&self, rows: u16, columns: u16) -> Result<()> {
        let (sandbox_id, process_id) = self.address();
        let size = Some(v1::TerminalSize { rows: rows.into(), columns: columns.into() });
        let request = v1::ResizeRequest { sandbox_id, process_id, size };
        call!(self.sandbox.transport(), processes.resize, Freely, request).map(drop)
    }

    pub(super) fn address(&self) -> (String, String) {
        (self.sandbox.id().to_owned(), self.id().to_owned())
    }
}
