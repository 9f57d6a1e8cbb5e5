//! Carries a call to a sandbox's guest, and trusts nothing that comes back.

mod request_stream;
mod rules;
#[cfg(test)]
mod tests;
mod validate;

use std::{pin::pin, time::Duration};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::HeaderValue;
use sandgate_proto::{
    Failure,
    limits::{MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES},
    v1::{
        EntryPart, ErrorReason, GetFilesRequest, GetFilesResponse, files_client::FilesClient,
        network_client::NetworkClient, processes_client::ProcessesClient,
    },
};
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Response, Status, Streaming};

pub use self::rules::{CommandRules, DownloadRules, PortRules};
use self::{
    request_stream::{RequestStream, ResettingChannel},
    rules::Rules,
    validate::{RelayError, validate, with_timeout},
};
use super::{Replies, limits::FILE_CALL_TIMEOUT};
use crate::{
    access::{InGuest, Permit, unreadable},
    lifecycle::Guest,
    link::{Channel, OldGuest, protocol_error},
};

pub struct Relay {
    guest: Guest,
    /// The token's users, for the guest.
    users: Option<HeaderValue>,
    request_stream: Option<RequestStream>,
    long_call: Option<OwnedSemaphorePermit>,
}

impl Relay {
    /// For a call that starts something: a command, work on files, or a connection. Only such a
    /// call resumes a sandbox.
    pub async fn for_new_work(
        permit: &Permit<impl InGuest>,
        sandbox_id: &str,
        user: &str,
    ) -> Result<Self, Failure> {
        permit.check_user(user)?;
        let relay = Self::new(permit, permit.guest_resuming(sandbox_id).await?);
        if !user.is_empty() {
            relay.require_current_guest("`user`")?;
        }
        Ok(relay)
    }

    /// For a call about commands that have been started.
    pub async fn for_existing_work(
        permit: &Permit<impl InGuest>,
        sandbox_id: &str,
    ) -> Result<Self, Failure> {
        Ok(Self::new(permit, permit.guest(sandbox_id).await?))
    }

    fn new(permit: &Permit<impl InGuest>, guest: Guest) -> Self {
        let users =
            permit.token_users().map(|users| Vec::from_iter(users.iter().cloned()).join(","));
        let users = users.map(|users| users.parse().unwrap_or(HeaderValue::from_static("")));
        Self { guest, users, request_stream: None, long_call: None }
    }

    /// For a field that an old guest would ignore.
    pub fn require_current_guest(&self, feature: &str) -> Result<(), Failure> {
        if self.old_guest().is_none() {
            return Ok(());
        }
        let message = format!(
            "this sandbox's guest is of an older release, without {feature}: do without it, or \
             create a new sandbox"
        );
        Err(Failure::new(ErrorReason::Unsupported, message))
    }

    /// For a call that may stay open: a command, a transfer or a connection.
    pub async fn long_lived(mut self) -> Self {
        self.long_call = Some(self.guest.link().long_call_permit().await);
        self
    }

    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    pub fn old_guest(&self) -> Option<&OldGuest> {
        self.guest.link().old_guest()
    }

    /// For an edit, a removal or a signal. A current guest makes this check itself.
    pub fn admit(&self, request_id: &str, boot_id: &str) -> Result<(), Failure> {
        self.old_guest().map_or(Ok(()), |guest| guest.admit_request(request_id, boot_id))
    }

    pub fn processes(&self) -> ProcessesClient<ResettingChannel<Channel>> {
        ProcessesClient::new(self.channel()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub fn files(&self) -> FilesClient<ResettingChannel<Channel>> {
        FilesClient::new(self.channel()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub fn network(&self) -> NetworkClient<ResettingChannel<Channel>> {
        NetworkClient::new(self.channel()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    fn channel(&self) -> ResettingChannel<Channel> {
        ResettingChannel::new(
            self.guest.channel().limited_to(self.users.clone()),
            self.request_stream.as_ref(),
        )
    }

    /// Gives the caller's requests as a stream for the guest. Call it before making the client.
    pub fn forward_requests<T: Send + 'static, S>(
        &mut self,
        first: T,
        rest: S,
    ) -> impl Stream<Item = T> + Send + use<T, S>
    where
        S: Stream<Item = Result<T, Status>> + Send + Unpin + 'static,
    {
        let (request_stream, requests) = RequestStream::new(first, rest);
        self.request_stream = Some(request_stream);
        requests
    }

    /// Gives the message alone: a guest's headers go no further.
    pub async fn call<T>(
        &self,
        timeout: impl Into<Option<Duration>>,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        let answer = tokio::select! {
            biased;
            answer = with_timeout(timeout.into(), call) => answer,
            failure = self.guest.paused() => return Err(failure.into()),
        };
        match answer {
            Ok(response) => Ok(response.into_inner()),
            Err(error) => Err(self.explain(error).await),
        }
    }

    /// As `call`, but time spent waiting for the caller's next request does not count.
    pub async fn upload<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        let Some(requests) = &self.request_stream else { return self.call(timeout, call).await };
        tokio::select! {
            answer = self.call(None, call) => answer,
            () = requests.stalled(timeout) => Err(self.explain(RelayError::TimedOut(timeout)).await),
        }
    }

    pub async fn download(
        self,
        request: GetFilesRequest,
    ) -> Result<Replies<GetFilesResponse>, Status> {
        let rules = DownloadRules::of(&request);
        let relay = self.long_lived().await;
        let messages = relay.call(FILE_CALL_TIMEOUT, relay.files().get_files(request)).await?;
        Ok(relay.stream(messages, rules))
    }

    /// As `download`, one part at a time.
    pub async fn entry_parts(self, request: GetFilesRequest) -> Result<Replies<EntryPart>, Status> {
        let messages = self.download(request).await?;
        Ok(messages.map_ok(|message| stream::iter(message.parts).map(Ok)).try_flatten().boxed())
    }

    /// Passes messages on one by one, as the caller reads them.
    pub fn stream<R: Rules>(
        self,
        messages: Streaming<R::Message>,
        rules: R,
    ) -> Replies<R::Message> {
        async_stream::stream! {
            let mut messages = pin!(validate(messages, rules));
            while let Some(message) = messages.next().await {
                yield match message {
                    Ok(message) => Ok(message),
                    Err(error) => Err(self.explain(error).await),
                };
            }
        }
        .boxed()
    }

    async fn explain(&self, error: RelayError) -> Status {
        // If the caller's stream broke, the guest's error only results from our reset.
        if let Some(cause) = self.request_stream.as_ref().and_then(RequestStream::failure) {
            return cause;
        }
        let failure = match error {
            RelayError::Failed(status) => self.guest.explain(status).await,
            RelayError::Violated(what) => protocol_error(what),
            RelayError::TimedOut(waited) => {
                let message = format!(
                    "the sandbox's guest did not answer for {} s, so the outcome is unknown. If \
                     that goes on, stop and start the sandbox, or destroy it.",
                    waited.as_secs()
                );
                Failure::new(ErrorReason::GuestUnreachable, message)
            }
        };
        self.guest.link().update_boot_id(&failure);
        failure.into()
    }
}

/// A client stream's first request, which names the sandbox.
pub async fn first_request<T>(requests: &mut Streaming<T>) -> Result<T, Status> {
    let first = requests.message().await.map_err(|status| unreadable(status, MAX_REQUEST_BYTES))?;
    first.ok_or_else(|| Failure::invalid("sandbox_id", "the stream has no message").into())
}

/// Whether the guest may have carried out a call that ended with this error.
pub fn may_have_acted(status: &Status) -> bool {
    use ErrorReason::*;
    Failure::from_status(status).is_none_or(|failure| {
        // After a broken link, the error is that of the attempt to open another.
        let of_new_link =
            [SandboxNotRunning, SandboxNotFound, EngineUnavailable, EngineError, NodeLost];
        matches!(failure.reason, GuestUnreachable | GuestProtocol | OutcomeUnknown)
            || of_new_link.contains(&failure.reason)
    })
}
