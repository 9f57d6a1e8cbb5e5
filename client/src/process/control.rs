use std::sync::Arc;

use bytes::Bytes;
use sandgate_proto::{limits::CHUNK_BYTES, v1};
use tokio::sync::Mutex;

use crate::{
    Result, Sandbox,
    transport::{CleanupGuard, call, call_once},
};

/// Writes to and signals a command, while another task reads its events. Clones are cheap.
#[derive(Clone, Debug)]
pub struct ProcessControl {
    sandbox: Sandbox,
    id: Arc<str>,
    /// The lock keeps writes in order.
    pub(super) writer: Arc<Mutex<StdinWriter>>,
}

/// One source of a command's input. The sandbox uses the offset to skip bytes that are sent again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StdinWriter {
    id: u64,
    offset: u64,
}

impl StdinWriter {
    /// Continues the `stdin` of the Exec request, so a repeated command gets that input once.
    pub fn of_exec_request(offset: u64) -> Self {
        Self { id: 0, offset }
    }

    fn random() -> Self {
        Self { id: rand::random(), offset: 0 }
    }
}

impl ProcessControl {
    pub(super) fn new(sandbox: Sandbox, id: &str) -> Self {
        Self { sandbox, id: id.into(), writer: Arc::new(Mutex::new(StdinWriter::random())) }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns once the command can read all of `data`, which a retry never repeats. As with a
    /// pipe, bytes that other handles write at the same time may come in between.
    pub async fn write(&self, data: impl Into<Bytes>) -> Result<()> {
        self.write_in_order(data.into(), false).await
    }

    pub async fn close_stdin(&self) -> Result<()> {
        self.write_in_order(Bytes::new(), true).await
    }

    async fn write_in_order(&self, data: Bytes, close: bool) -> Result<()> {
        let mut next_writer = self.writer.lock().await;
        // If this write fails or is dropped, its offset is unknown, so the next needs a new writer.
        let mut writer = std::mem::replace(&mut *next_writer, StdinWriter::random());
        self.write_as(&mut writer, data, close).await?;
        *next_writer = writer;
        Ok(())
    }

    pub(crate) async fn write_as(
        &self,
        writer: &mut StdinWriter,
        mut data: Bytes,
        close: bool,
    ) -> Result<()> {
        let transport = self.sandbox.transport();
        loop {
            let request = v1::WriteStdinRequest {
                sandbox_id: self.sandbox.id().into(),
                process_id: self.id().into(),
                writer: writer.id,
                offset: Some(writer.offset),
                data: data.split_to(data.len().min(CHUNK_BYTES)),
                close: close && data.is_empty(),
            };
            let mut retry = transport.retry().waiting_for_command();
            call!(transport, processes.write_stdin, request, retry)?;
            writer.offset += request.data.len() as u64;
            if data.is_empty() {
                return Ok(());
            }
        }
    }

    /// Sends a signal, by Linux's number, to the command and all that it started.
    pub async fn signal(&self, signal: i32) -> Result<()> {
        let request = v1::SignalRequest { signal, ..self.signal_request() };
        call_once!(self.sandbox, processes.signal, request).map(drop)
    }

    /// Ends the command and all that it started: TERM, then KILL 2 s later.
    pub async fn cancel(&self) -> Result<()> {
        let request = v1::SignalRequest { cancel: true, ..self.signal_request() };
        call!(self.sandbox.transport(), processes.signal, request).map(drop)
    }

    pub(crate) fn cancel_on_drop(&self) -> CleanupGuard {
        let control = self.clone();
        self.sandbox.transport().on_drop(async move { control.cancel().await })
    }

    fn signal_request(&self) -> v1::SignalRequest {
        let (sandbox_id, process_id) = (self.sandbox.id().into(), self.id().into());
        v1::SignalRequest { sandbox_id, process_id, ..Default::default() }
    }

    pub async fn resize(&self, rows: u16, columns: u16) -> Result<()> {
        let request = v1::ResizeRequest {
            sandbox_id: self.sandbox.id().into(),
            process_id: self.id().into(),
            size: Some(v1::TerminalSize { rows: rows.into(), columns: columns.into() }),
        };
        call!(self.sandbox.transport(), processes.resize, request).map(drop)
    }
}
