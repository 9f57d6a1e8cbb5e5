//! Checks that a guest answers in time, and that its streams follow their rules.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use tokio::time::timeout;
use tonic::Status;

use super::rules::{Progress, Rules, Violation};
use crate::api::limits::FAST_CALL_TIMEOUT;

pub enum RelayError {
    /// The guest's own error, or the link's.
    Failed(Status),
    TimedOut(Duration),
    Violated(Violation),
}

pub async fn with_timeout<T>(
    limit: Option<Duration>,
    answer: impl Future<Output = Result<T, Status>>,
) -> Result<T, RelayError> {
    match limit {
        Some(limit) => timeout(limit, answer).await.map_err(|_| RelayError::TimedOut(limit))?,
        None => answer.await,
    }
    .map_err(RelayError::Failed)
}

/// Ends after the first error.
pub fn validate<R: Rules>(
    mut messages: impl Stream<Item = Result<R::Message, Status>> + Unpin,
    mut rules: R,
) -> impl Stream<Item = Result<R::Message, RelayError>> {
    async_stream::try_stream! {
        while let Some(message) = with_timeout(rules.timeout(), messages.try_next()).await? {
            rules.check(&message).map_err(RelayError::Violated)?;
            if rules.progress() == Progress::MustEnd {
                // The last message waits for the end, since a caller may read no further. A link
                // that breaks now has lost nothing.
                if let Ok(Ok(Some(_))) | Err(_) = timeout(FAST_CALL_TIMEOUT, messages.try_next()).await {
                    Err(RelayError::Violated("went on after the end of its answer"))?;
                }
                yield message;
                return;
            }
            yield message;
        }
        if rules.progress() == Progress::Unfinished {
            Err(RelayError::Violated("ended its answer early"))?;
        }
    }
}
