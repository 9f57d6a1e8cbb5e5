//! The link that works everywhere: one engine exec, whose stdio is joined to the guest's socket.

use std::{io, pin::Pin};

use bollard::{
    container::LogOutput,
    errors::Error,
    exec::{StartExecOptions, StartExecResults},
    models::ExecConfig,
};
use futures_util::{StreamExt, stream::BoxStream};
use sandgate_proto::{Failure, limits::CHUNK_BYTES, v1::ErrorReason};
use tokio::io::AsyncWrite;
use tokio_util::io::StreamReader;

use super::{Docker, errors::EngineResult};
use crate::runtime::GuestStream;

/// An exec that has been started.
pub struct Attached {
    pub exec_id: String,
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: BoxStream<'static, Result<LogOutput, Error>>,
}

impl Docker {
    pub(super) async fn bridge(
        &self,
        container_id: &str,
        guest_path: &str,
        socket_name: &str,
    ) -> Result<GuestStream, Failure> {
        // The workload may have removed the container's own working directory.
        let config = ExecConfig { working_dir: Some("/".into()), ..Default::default() };
        let exec = self.exec(container_id, &[guest_path, "bridge", socket_name], config).await?;
        let stdout = exec.output.map(|frame| match frame {
            Ok(LogOutput::StdOut { message }) => Ok(message),
            // The bridge's error message, or a frame that was cut off.
            Ok(other) => Err(io::Error::other(other.to_string())),
            Err(error) => Err(io::Error::other(error)),
        });
        let reader = Box::pin(StreamReader::new(stdout));
        Ok(GuestStream { reader, writer: exec.input, dialled: false })
    }

    pub(super) async fn exec(
        &self,
        container_id: &str,
        argv: &[&str],
        config: ExecConfig,
    ) -> Result<Attached, Failure> {
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            cmd: Some(argv.iter().map(ToString::to_string).collect()),
            ..config
        };
        let exec_id =
            self.api.create_exec(container_id, config).await.or_engine_error("create an exec")?.id;
        let options =
            StartExecOptions { output_capacity: Some(CHUNK_BYTES / 4), ..Default::default() };
        match self.api.start_exec(&exec_id, Some(options)).await.or_engine_error("start an exec")? {
            StartExecResults::Attached { input, output } => Ok(Attached { exec_id, input, output }),
            StartExecResults::Detached => {
                Err(Failure::new(ErrorReason::EngineError, "the engine did not attach an exec"))
            }
        }
    }
}
