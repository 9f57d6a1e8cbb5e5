//! Carries a call to a sandbox's guest, and trusts nothing that comes back.

mod rules;
#[cfg(test)]
mod tests;
mod upstream;
mod vet;

use std::{pin::pin, time::Duration};

use futures_util::{Stream, StreamExt};
use sandgate_proto::{
    Failure,
    limits::{MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES},
    v1::{
        ErrorReason, files_client::FilesClient, network_client::NetworkClient,
        processes_client::ProcessesClient,
    },
};
use tonic::{Response, Status, Streaming};

pub use self::rules::{Connection, Entries, Events};
use self::{
    rules::Rules,
    upstream::{Resetting, Upstream},
    vet::{Fault, vet, within},
};
use super::Replies;
use crate::{access::unreadable, lifecycle::Guest, link::Channel};

pub struct Relay {
    guest: Guest,
    upstream: Option<Upstream>,
}

impl Relay {
    pub fn to(guest: Guest) -> Self {
        Self { guest, upstream: None }
    }

    pub fn processes(&self) -> ProcessesClient<Resetting<Channel>> {
        ProcessesClient::new(self.channel()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub fn files(&self) -> FilesClient<Resetting<Channel>> {
        FilesClient::new(self.channel()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub fn network(&self) -> NetworkClient<Resetting<Channel>> {
        NetworkClient::new(self.channel()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    fn channel(&self) -> Resetting<Channel> {
        Resetting::new(self.guest.channel(), self.upstream.as_ref())
    }

    /// The caller's requests, to be sent on by a client that is made after this.
    pub fn upstream<T: Send + 'static>(
        &mut self,
        first: T,
        rest: Streaming<T>,
    ) -> impl Stream<Item = T> + Send + use<T> {
        let (upstream, requests) = Upstream::new(first, rest);
        self.upstream = Some(upstream);
        requests
    }

    /// Gives the message alone: a guest's metadata goes no further.
    pub async fn call<T>(
        &self,
        patience: Option<Duration>,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        match within(patience, call).await {
            Ok(response) => Ok(response.into_inner()),
            Err(fault) => Err(self.explain(fault).await),
        }
    }

    /// As `call`, but time spent waiting for the caller's next request does not count.
    pub async fn upload<T>(
        &self,
        patience: Duration,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        let Some(upstream) = &self.upstream else { return self.call(Some(patience), call).await };
        tokio::select! {
            answer = self.call(None, call) => answer,
            () = upstream.stalled(patience) => Err(self.explain(Fault::Silent(patience)).await),
        }
    }

    /// Passes messages on one by one, as the caller reads them.
    pub fn stream<R: Rules>(
        self,
        messages: Streaming<R::Message>,
        rules: R,
    ) -> Replies<R::Message> {
        async_stream::stream! {
            let mut messages = pin!(vet(messages, rules));
            while let Some(message) = messages.next().await {
                yield match message {
                    Ok(message) => Ok(message),
                    Err(fault) => Err(self.explain(fault).await),
                };
            }
        }
        .boxed()
    }

    async fn explain(&self, fault: Fault) -> Status {
        // If the caller's stream broke, the guest's fault is only the echo of our reset.
        if let Some(cause) = self.upstream.as_ref().and_then(Upstream::failure) {
            return cause;
        }
        let (reason, what) = match fault {
            Fault::Failed(status) => return self.guest.explain(status).await.into(),
            Fault::Silent(waited) => (
                ErrorReason::GuestUnreachable,
                format!("did not answer for {} s, so the outcome is unknown", waited.as_secs()),
            ),
            Fault::Violated(what) => (ErrorReason::GuestProtocol, what.to_owned()),
        };
        let message = format!(
            "the sandbox's guest {what}. If that goes on, stop and start it, or destroy it."
        );
        Failure::new(reason, message).into()
    }
}

/// The request that names the sandbox.
pub async fn first_of<T>(requests: &mut Streaming<T>) -> Result<T, Status> {
    let first = requests.message().await.map_err(|status| unreadable(status, MAX_REQUEST_BYTES))?;
    first.ok_or_else(|| Failure::invalid("sandbox_id", "the stream has no message").into())
}
