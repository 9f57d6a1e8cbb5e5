//! Asks the controller about each of the proxy's connections, and matches the answers to them.

use std::{
    collections::HashMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use futures_util::{Stream, StreamExt, stream};
use sandgate_proto::{
    Failure,
    guest::{AnswerEgressRequest, WatchEgressResponse},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tonic::{Result, Streaming};

use super::{request::ProxyRequest, tunnel::Chunks};
use crate::limits::{EGRESS_ANSWER_TIMEOUT, EGRESS_WATCHER_TIMEOUT};

type Watcher = mpsc::UnboundedSender<WatchEgressResponse>;

#[derive(Default)]
pub struct Egress {
    /// Oldest first.
    watchers: watch::Sender<Vec<Watcher>>,
    unanswered: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    last_id: AtomicU64,
}

/// An AnswerEgress call, which waits for its response stream.
pub struct Answer {
    pub first: AnswerEgressRequest,
    pub rest: Streaming<AnswerEgressRequest>,
    pub respond: oneshot::Sender<Chunks>,
}

impl Egress {
    pub fn watch(&self) -> impl Stream<Item = WatchEgressResponse> + use<> {
        let (watcher, mut questions) = mpsc::unbounded_channel();
        self.watchers.send_modify(|watchers| {
            watchers.retain(|watcher| !watcher.is_closed());
            watchers.push(watcher);
        });
        stream::poll_fn(move |context| questions.poll_recv(context))
    }

    pub async fn answer(&self, mut rest: Streaming<AnswerEgressRequest>) -> Result<Chunks> {
        let first = rest.message().await?.unwrap_or_default();
        let asker = self.unanswered.lock().unwrap().remove(&first.connection_id);
        let asker = asker
            .ok_or_else(|| Failure::invalid("connection_id", "no such connection is waiting"))?;
        let (respond, response) = oneshot::channel();
        let _ = asker.send(Answer { first, rest, respond });
        Ok(response.await.unwrap_or_else(|_| stream::empty().boxed()))
    }

    /// None if no controller answers.
    pub(super) async fn ask(&self, request: &ProxyRequest) -> Option<Answer> {
        loop {
            let watcher = timeout(EGRESS_WATCHER_TIMEOUT, self.newest_watcher()).await.ok()??;
            let connection_id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
            let (asker, answer) = oneshot::channel();
            self.unanswered.lock().unwrap().insert(connection_id, asker);
            let question = WatchEgressResponse {
                connection_id,
                host: request.host.clone(),
                port: request.port.into(),
                plain_http: !request.is_tunnel,
            };
            let _ = watcher.send(question);
            let outcome = tokio::select! {
                biased;
                answer = timeout(EGRESS_ANSWER_TIMEOUT, answer) => Some(answer),
                // The watcher's link broke. Nothing was sent to the host yet, so another can be asked.
                () = watcher.closed() => None,
            };
            self.unanswered.lock().unwrap().remove(&connection_id);
            if let Some(answer) = outcome {
                return answer.ok()?.ok();
            }
        }
    }

    async fn newest_watcher(&self) -> Option<Watcher> {
        let newest = |all: &Vec<Watcher>| all.iter().rfind(|one| !one.is_closed()).cloned();
        let mut watchers = self.watchers.subscribe();
        newest(&*watchers.wait_for(|all| newest(all).is_some()).await.ok()?)
    }
}
