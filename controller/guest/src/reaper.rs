//! The one place that waits for children, the workload's orphans among them.

use std::{collections::HashMap, sync::Mutex};

use rustix::process::{Pid, WaitOptions, WaitStatus, wait};
use tokio::sync::oneshot;

#[derive(Default)]
pub struct Reaper {
    waiting: Mutex<HashMap<Pid, oneshot::Sender<WaitStatus>>>,
}

impl Reaper {
    /// Call it with no `await` since the spawn: the reaper shares this thread, so it cannot
    /// then have taken the status already.
    pub fn status_of(&self, pid: Pid) -> oneshot::Receiver<WaitStatus> {
        let (sender, receiver) = oneshot::channel();
        self.waiting.lock().unwrap().insert(pid, sender);
        receiver
    }

    pub fn reap(&self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let Some(sender) = self.waiting.lock().unwrap().remove(&pid) {
                let _ = sender.send(status);
            }
        }
    }
}
