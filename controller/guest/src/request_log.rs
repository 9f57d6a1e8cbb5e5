//! Makes requests safe to send again: each takes effect at most once.
//!
//! The log has a hash of every request that came with the current boot id. When it can no longer
//! give a repeated request its result, it refuses the request and takes a new boot id.

use std::{
    any::type_name,
    collections::{HashSet, VecDeque},
    hash::{BuildHasher, Hash, RandomState},
    sync::{Mutex, MutexGuard},
};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Shared},
};
use sandgate_proto::{
    Failure,
    limits::MAX_REQUEST_ID_BYTES,
    v1::{EditFileResponse, ErrorReason},
};

use crate::limits::{MAX_KEPT_RESULTS, MAX_LOGGED_REQUESTS};

/// Only an edit has more to say than that it succeeded.
type Outcome = Result<EditFileResponse, Failure>;

#[derive(Default)]
pub struct RequestLog {
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    generation: u64,
    seen: HashSet<u64>,
    /// Oldest first.
    results: VecDeque<(u64, Shared<BoxFuture<'static, Outcome>>)>,
}

/// The request was not admitted, since an earlier attempt may have taken effect.
pub struct StaleBootId {
    pub current: String,
}

impl RequestLog {
    pub fn boot_id(&self) -> String {
        self.boot_id_of(&self.state())
    }

    /// A hash of `value`, under a key that is random for each start of the guest.
    pub fn digest<T: Hash>(&self, value: T) -> u64 {
        self.hasher.hash_one((type_name::<T>(), value))
    }

    /// Calls `start`, unless a request with this digest may have been admitted before. A request
    /// with no boot id is always admitted. One whose start fails is not logged.
    pub fn admit<T>(
        &self,
        boot_id: &str,
        digest: u64,
        start: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<Result<T, Failure>, StaleBootId> {
        if boot_id.is_empty() {
            return Ok(start());
        }
        let mut state = self.state();
        let is_current = boot_id == self.boot_id_of(&state);
        if is_current && !state.seen.contains(&digest) && state.seen.len() < MAX_LOGGED_REQUESTS {
            return Ok(start().inspect(|_| _ = state.seen.insert(digest)));
        }
        if is_current {
            state.generation += 1;
            state.seen = HashSet::new();
        }
        Err(StaleBootId { current: self.boot_id_of(&state) })
    }

    pub fn attempt(&self, request_id: &str, boot_id: &str, request: impl Hash) -> Attempt<'_> {
        let digest = match request_id.len() {
            0 => Ok(None),
            1..=MAX_REQUEST_ID_BYTES => Ok(Some(self.digest(request))),
            _ => Err(Failure::invalid(
                "request_id",
                format!("is at most {MAX_REQUEST_ID_BYTES} bytes"),
            )),
        };
        Attempt { log: self, boot_id: boot_id.to_owned(), digest }
    }

    fn keep(&self, digest: u64, result: Shared<BoxFuture<'static, Outcome>>) {
        let results = &mut self.state().results;
        if results.len() == MAX_KEPT_RESULTS {
            results.pop_front();
        }
        results.push_back((digest, result));
    }

    fn boot_id_of(&self, state: &State) -> String {
        format!("{:016x}", self.digest(state.generation))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// One attempt of an edit, a removal or a signal.
pub struct Attempt<'a> {
    log: &'a RequestLog,
    boot_id: String,
    /// None for a request with no id.
    digest: Result<Option<u64>, Failure>,
}

impl Attempt<'_> {
    /// Does `work` for the request's first attempt, and gives every attempt its result. With a
    /// request id, the work goes on if the call is dropped, so that there is a result to give.
    pub async fn once(self, work: impl Future<Output = Outcome> + Send + 'static) -> Outcome {
        let Self { log, boot_id, digest } = self;
        let Some(digest) = digest? else { return work.await };
        let kept = log.state().results.iter().find(|(kept, _)| *kept == digest).cloned();
        if let Some((_, result)) = kept {
            return result.await;
        }
        let task = log.admit(&boot_id, digest, || Ok(tokio::spawn(work))).map_err(|stale| {
            let message = "an earlier attempt of this request may have taken effect: the sandbox \
                           has restarted, or no longer has the result. This attempt did nothing. \
                           Check the effect before you send a new request";
            Failure::new(ErrorReason::OutcomeUnknown, message).with("boot_id", stale.current)
        })??;
        let result = task.map(|joined| joined.expect("no task is aborted")).boxed().shared();
        log.keep(digest, result.clone());
        result.await
    }

    /// Like [`Attempt::once`], for work that has no result.
    pub async fn once_without_result(
        self,
        work: impl Future<Output = Result<(), Failure>> + Send + 'static,
    ) -> Result<(), Failure> {
        self.once(work.map_ok(|()| Default::default())).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::{
            Arc,
            atomic::{AtomicU64, Ordering::Relaxed},
        },
        time::Duration,
    };

    use tokio::time::{sleep, timeout};

    use super::*;

    /// An edit that takes a second, and gives how many edits have been made.
    async fn edit(
        log: &RequestLog,
        edits: &Arc<AtomicU64>,
        id: &str,
        boot_id: &str,
    ) -> Result<u64, Failure> {
        let edits = edits.clone();
        let work = async move {
            sleep(Duration::from_secs(1)).await;
            let occurrences = edits.fetch_add(1, Relaxed) + 1;
            Ok(EditFileResponse { occurrences, ..Default::default() })
        };
        Ok(log.attempt(id, boot_id, id).once(work).await?.occurrences)
    }

    #[tokio::test(start_paused = true)]
    async fn an_attempt_that_is_dropped_leaves_its_result_for_the_next() {
        let (log, edits) = (RequestLog::default(), Arc::default());
        let boot_id = log.boot_id();
        assert!(
            timeout(Duration::from_millis(1), edit(&log, &edits, "a", &boot_id)).await.is_err()
        );
        assert_eq!(edit(&log, &edits, "a", &boot_id).await, Ok(1));
        assert_eq!(edit(&log, &edits, "b", &boot_id).await, Ok(2));
        assert_eq!(edit(&log, &edits, "a", &boot_id).await, Ok(1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_from_before_a_restart_is_refused_with_the_new_boot_id() {
        let (before, after, edits) = (RequestLog::default(), RequestLog::default(), Arc::default());
        let refusal = edit(&after, &edits, "a", &before.boot_id()).await.unwrap_err();
        assert_eq!((refusal.reason, edits.load(Relaxed)), (ErrorReason::OutcomeUnknown, 0));
        assert_eq!(edit(&after, &edits, "a", &refusal.metadata["boot_id"]).await, Ok(1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_whose_result_is_no_longer_kept_is_not_repeated() {
        let (log, edits) = (RequestLog::default(), Arc::default());
        let boot_id = log.boot_id();
        for id in 0..=MAX_KEPT_RESULTS {
            edit(&log, &edits, &id.to_string(), &boot_id).await.unwrap();
        }
        for _ in 0..2 {
            let refusal = edit(&log, &edits, "0", &boot_id).await.unwrap_err();
            assert_eq!(refusal.reason, ErrorReason::OutcomeUnknown);
        }
        assert_eq!(edits.load(Relaxed), MAX_KEPT_RESULTS as u64 + 1);
    }

    #[test]
    fn a_full_log_starts_anew_under_another_boot_id() {
        let log = RequestLog::default();
        let admit = |boot_id: &str, digest| log.admit(boot_id, digest, || Ok(())).is_ok();
        let first = log.boot_id();
        assert!((0..MAX_LOGGED_REQUESTS as u64).all(|digest| admit(&first, digest)));
        assert!(!admit(&first, u64::MAX) && !admit(&first, 0));
        assert!(admit(&log.boot_id(), u64::MAX));
        assert_eq!(log.state().seen.len(), 1);
    }
}
