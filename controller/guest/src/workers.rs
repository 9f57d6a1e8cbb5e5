//! The threads for work that blocks. They start with the guest, since a workload that has
//! filled the process table leaves no room for one later.

use std::{
    collections::VecDeque,
    io,
    panic::{self, AssertUnwindSafe},
    sync::{Condvar, Mutex},
    thread,
};

use tokio::sync::oneshot;

use crate::limits::WORKER_THREADS;

type Job = Box<dyn FnOnce() + Send>;

static JOBS: Mutex<VecDeque<Job>> = Mutex::new(VecDeque::new());
static JOB_ADDED: Condvar = Condvar::new();

pub fn start() -> io::Result<()> {
    for _ in 0..WORKER_THREADS {
        thread::Builder::new().spawn(work)?;
    }
    Ok(())
}

/// Queues `job` at once. It runs even if the future is dropped.
pub fn run<T, F>(job: F) -> impl Future<Output = T> + Send + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    #[cfg(test)]
    {
        static STARTED: std::sync::Once = std::sync::Once::new();
        STARTED.call_once(|| start().unwrap());
    }
    let (sender, receiver) = oneshot::channel();
    JOBS.lock().unwrap().push_back(Box::new(move || {
        let _ = sender.send(panic::catch_unwind(AssertUnwindSafe(job)));
    }));
    JOB_ADDED.notify_one();
    async move {
        let outcome = receiver.await.expect("workers run every job");
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

fn work() {
    loop {
        let jobs = JOB_ADDED.wait_while(JOBS.lock().unwrap(), |jobs| jobs.is_empty());
        let job = jobs.unwrap().pop_front();
        if let Some(job) = job {
            job();
        }
    }
}
