//! Holds a guest to its deadlines, and its streams to their rules.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use tokio::time::timeout;
use tonic::Status;

use super::rules::{Progress, Rules, Violation};
use crate::api::limits::PROMPT;

pub enum Fault {
    /// The guest's own error, or the link's.
    Failed(Status),
    Silent(Duration),
    Violated(Violation),
}

pub async fn within<T>(
    patience: Option<Duration>,
    answer: impl Future<Output = Result<T, Status>>,
) -> Result<T, Fault> {
    match patience {
        Some(patience) => timeout(patience, answer).await.map_err(|_| Fault::Silent(patience))?,
        None => answer.await,
    }
    .map_err(Fault::Failed)
}

/// Ends after the first fault.
pub fn vet<R: Rules>(
    mut messages: impl Stream<Item = Result<R::Message, Status>> + Unpin,
    mut rules: R,
) -> impl Stream<Item = Result<R::Message, Fault>> {
    async_stream::try_stream! {
        while let Some(message) = within(rules.patience(), messages.try_next()).await? {
            rules.check(&message).map_err(Fault::Violated)?;
            if rules.progress() == Progress::Over {
                // The last message waits for the end, since a caller may read no further. A link
                // that breaks now has lost nothing.
                if let Ok(Ok(Some(_))) | Err(_) = timeout(PROMPT, messages.try_next()).await {
                    Err(Fault::Violated("went on after the end of its answer"))?;
                }
                yield message;
                return;
            }
            yield message;
        }
        if rules.progress() == Progress::Unfinished {
            Err(Fault::Violated("ended its answer early"))?;
        }
    }
}
