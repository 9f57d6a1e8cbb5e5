//! A byte stream to a guest, over `pods/exec`.
//!
//! kube's own exec sends 4 KiB at a time and does not read while it sends, so this speaks the
//! WebSocket itself. Each message begins with the number of its channel.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{Sink, SinkExt, StreamExt, future};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::AttachParams,
    core::{Request, Status},
};
use tokio::io::AsyncWrite;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::io::StreamReader;

use super::{containers, limits::MAX_FRAME_BYTES};
use crate::runtime::{Container, GUEST_PATH, GuestStream};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STATUS: u8 = 3;

pub async fn open(pods: &Api<Pod>, to: &Container, socket_name: &str) -> kube::Result<GuestStream> {
    run(pods, to, &["bridge", socket_name]).await
}

/// Runs the guest's program in a sandbox or a service. If that fails, so does reading its output.
pub async fn run(
    pods: &Api<Pod>,
    within: &Container,
    arguments: &[&str],
) -> kube::Result<GuestStream> {
    let container = containers::name(&within.record);
    let streams = AttachParams::default().container(container).stdin(true).stderr(false);
    let request = Request::new(pods.resource_url())
        .exec(&within.container_id, [&[GUEST_PATH], arguments].concat(), &streams)
        .map_err(kube::Error::BuildRequest)?;
    let socket = pods.clone().into_client().connect(request).await?.into_stream();
    let (sink, stream) = socket.split();
    let output = stream.filter_map(|message| future::ready(output(message).transpose()));
    Ok(GuestStream {
        reader: Box::pin(StreamReader::new(output)),
        writer: Box::pin(Input(sink)),
        dialled: false,
    })
}

fn output(message: Result<Message, tungstenite::Error>) -> io::Result<Option<Bytes>> {
    let Message::Binary(frame) = message.map_err(io::Error::other)? else {
        return Ok(None);
    };
    match frame.split_first() {
        Some((&STDOUT, _)) => Ok(Some(frame.slice(1..))),
        Some((&STATUS, status)) => match serde_json::from_slice::<Status>(status) {
            Ok(status) if status.is_failure() => Err(io::Error::other(status.message)),
            _ => Ok(None),
        },
        _ => Ok(None),
    }
}

struct Input<S>(S);

impl<S: Sink<Message, Error = tungstenite::Error> + Unpin> AsyncWrite for Input<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // One message at a time is under way, so a slow guest holds the writer back.
        ready!(self.as_mut().poll_flush(context))?;
        ready!(self.0.poll_ready_unpin(context)).map_err(io::Error::other)?;
        let bytes = &bytes[..bytes.len().min(MAX_FRAME_BYTES)];
        let message = Message::binary([&[STDIN], bytes].concat());
        self.0.start_send_unpin(message).map_err(io::Error::other)?;
        let _ = self.poll_flush(context)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_close_unpin(context).map_err(io::Error::other)
    }
}
