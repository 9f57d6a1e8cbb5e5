//! Runs blocking work on the workers, in short time slices.
//!
//! The work is written as a future that makes blocking system calls and is polled on a worker.
//! At an `await` it gives the worker back, so a long search neither starves other calls nor
//! outlives its own call: a cancelled call drops the future at the end of the slice.

use std::{
    cell::Cell,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::sync::Notify;

use crate::{users::User, workers};

const TIME_SLICE: Duration = Duration::from_millis(10);

thread_local! {
    static SLICE_ENDS: Cell<Option<Instant>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

pub async fn on_workers<T: Send + 'static>(
    user: User,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, Failure> {
    let mut work = Box::pin(work);
    let wakeup = Arc::new(Wakeup::default());
    loop {
        let (waker, user) = (Waker::from(wakeup.clone()), user.clone());
        let poll = move || {
            SLICE_ENDS.set(Some(Instant::now() + TIME_SLICE));
            match work.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => Ok(output),
                Poll::Pending => Err(work),
            }
        };
        match workers::run(move || user.act(poll)).await.map_err(cannot_switch)? {
            Ok(output) => return Ok(output),
            Err(unfinished) => work = unfinished,
        }
        wakeup.0.notified().await;
    }
}

fn cannot_switch(error: std::io::Error) -> Failure {
    let message =
        format!("the kernel refused the change of user: {error}. Name a user that the engine maps");
    Failure::new(ErrorReason::UserNotAllowed, message)
}

/// Gives the worker back if this time slice is over. Every loop over a file or a tree calls it.
pub async fn yield_if_due() {
    poll_fn(|context| {
        if SLICE_ENDS.get().is_some_and(|end| Instant::now() >= end) {
            SLICE_ENDS.set(None);
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    })
    .await;
}
