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
    /// The lock keeps writes in order.
    writer: Arc<Mutex<Writer>>,
}

/// One source of a command's input, and how much it has sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Writer {
    id: u64,
    offset: u64,
}

impl Writer {
    const FIRST_ID: u64 = 0;

    /// The input that a command is started with, of which a repeated start doubles nothing.
    pub fn first(offset: u64) -> Self {
        Self { id: Self::FIRST_ID, offset }
    }

    pub fn fresh() -> Self {
        Self { id: rand::random(), offset: 0 }
    }
}

impl ProcessControl {
    pub(super) fn new(sandbox: Sandbox, id: &str, writer: Writer) -> Self {
        Self { sandbox, id: id.into(), writer: Arc::new(Mutex::new(writer)) }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns once the command can read it all. A retry doubles nothing. Other handles may
    /// write at the same time: as in a pipe, their bytes may then come between these.
    pub async fn write(&self, data: impl Into<Bytes>) -> Result<()> {
        let mut writer = self.writer.lock().await;
        if writer.id == Writer::FIRST_ID {
            *writer = Writer::fresh();
        }
        self.feed(&mut writer, data.into(), false).await
    }

    /// Goes on with the input that the command was started with.
    #[cfg(feature = "cli")]
    pub(crate) async fn write_on(&self, data: Bytes) -> Result<()> {
        self.feed(&mut *self.writer.lock().await, data, false).await
    }

    pub async fn close_stdin(&self) -> Result<()> {
        self.feed(&mut *self.writer.lock().await, Bytes::new(), true).await
    }

    /// Takes its turn now, so that the data comes before any later write.
    pub(super) async fn queue(
        &self,
        data: Bytes,
        close: bool,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (control, mut writer) = (self.clone(), self.writer.clone().lock_owned().await);
        async move { control.feed(&mut writer, data, close).await }
    }

    async fn feed(&self, next: &mut Writer, mut data: Bytes, close: bool) -> Result<()> {
        // A write that fails or is dropped leaves its count unknown, so a new writer follows it.
        let mut writer = std::mem::replace(next, Writer::fresh());
        loop {
            let chunk = data.split_to(data.len().min(CHUNK_BYTES));
            let length = chunk.len() as u64;
            self.send(writer, chunk, close && data.is_empty()).await?;
            writer.offset += length;
            if data.is_empty() {
                *next = writer;
                return Ok(());
            }
        }
    }

    async fn send(&self, writer: Writer, data: Bytes, close: bool) -> Result<()> {
        let (sandbox_id, process_id) = self.address();
        let (writer, offset) = (writer.id, Some(writer.offset));
        let request = v1::WriteStdinRequest { sandbox_id, process_id, writer, offset, data, close };
        call!(self.sandbox.transport(), processes.write_stdin, ToResume, request).map(drop)
    }

    /// Sends a signal, by Linux's number, to the command and all that it started.
    pub async fn signal(&self, signal: i32) -> Result<()> {
        let (sandbox_id, process_id) = self.address();
        let request = v1::SignalRequest { sandbox_id, process_id, signal, ..Default::default() };
        call!(self.sandbox.transport(), processes.signal, IfUntouched, request).map(drop)
    }

    /// Ends the command and all that it started: TERM, then KILL 2 s later.
    pub async fn cancel(&self) -> Result<()> {
        let (sandbox_id, process_id) = self.address();
        let request =
            v1::SignalRequest { sandbox_id, process_id, cancel: true, ..Default::default() };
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
