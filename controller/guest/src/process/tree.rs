//! Finds and signals all that a command started.
//!
//! Each command gets its own huge `RLIMIT_RSS`, which Linux ignores and children inherit: it
//! survives `setsid`, a double fork and `env -i`. For a process that has lost that tag, and on
//! a kernel that keeps none, the session and the line of parents still count.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::Mutex,
    time::{Duration, SystemTime},
};

use rustix::process::{Pid, Resource, getpid, getrlimit};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use super::process_list::{Process, ProcessList};
use crate::{limits::KILL_DELAY, sys, workers};

/// How long killed processes may take to go. One that the guest may not signal never does.
const KILL_WAIT: Duration = Duration::from_secs(2);
/// Only a parent is told of a process's end, so the guest polls.
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Processes that fork and cannot be stopped would otherwise keep the guest scanning.
const MAX_SCANS: usize = 16;

/// The tags of one guest.
pub struct Tags(Range<u64>);

impl Tags {
    pub fn new() -> Self {
        const COUNT: u64 = 1 << 32;
        let ceiling = getrlimit(Resource::Rss).maximum.unwrap_or(u64::MAX).min(1 << 62);
        // An adopted container may still hold the processes of an earlier guest.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let end = ceiling - (u64::from(now.subsec_micros()) * COUNT).min(ceiling / 2);
        Self(end.saturating_sub(COUNT)..end)
    }

    pub fn nth(&self, index: u64) -> u64 {
        self.0.start + index
    }

    pub fn tree(&self, index: u64, leader: Pid) -> ProcessTree {
        let tag = self.nth(index);
        ProcessTree { tags: tag..tag + 1, all_tags: self.0.clone(), leader: leader.as_raw_pid() }
    }

    /// All that any command started.
    pub fn everyone(&self) -> ProcessTree {
        ProcessTree {
            tags: self.0.clone(),
            all_tags: self.0.clone(),
            leader: getpid().as_raw_pid(),
        }
    }
}

#[derive(Clone)]
pub struct ProcessTree {
    tags: Range<u64>,
    all_tags: Range<u64>,
    /// Leads the command's session and its first process group.
    leader: i32,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    List,
    Signal(i32),
    /// Stops every member first, so that none forks, or runs on after its child's death.
    StopAndSignal(i32),
}

struct Job {
    tree: ProcessTree,
    action: Action,
    /// The members found before. They are remembered because a parent's death hides its children.
    known: BTreeSet<i32>,
    /// The members that this job has found, each with its process group.
    found: BTreeMap<i32, i32>,
    done: oneshot::Sender<BTreeSet<i32>>,
}

/// Jobs that wait together share their scans, so a thousand cancels do not cost a thousand scans.
static WAITING_JOBS: Mutex<Vec<Job>> = Mutex::new(Vec::new());

impl ProcessTree {
    pub fn tag(&self) -> u64 {
        self.tags.start
    }

    pub async fn signal(&self, signal: i32) {
        let is_kill = signal == libc::SIGKILL;
        let action = if is_kill { Action::StopAndSignal(signal) } else { Action::Signal(signal) };
        self.run(action, BTreeSet::new()).await;
    }

    /// TERM, then KILL for the processes that stay. Returns once they are gone.
    pub async fn end(&self) {
        let mut members = self.run(Action::StopAndSignal(libc::SIGTERM), BTreeSet::new()).await;
        let kill_at = Instant::now() + KILL_DELAY;
        let (mut interval, mut first_kill) = (FIRST_POLL_INTERVAL, None);
        loop {
            sleep(interval).await;
            interval = MAX_POLL_INTERVAL.min(interval * 2);
            members = self.run(Action::List, members).await;
            if members.is_empty() {
                return;
            }
            if Instant::now() >= kill_at {
                members = self.run(Action::StopAndSignal(libc::SIGKILL), members).await;
                // Counted from the kill, which is late if the workload leaves the guest little CPU.
                if first_kill.get_or_insert_with(Instant::now).elapsed() >= KILL_WAIT {
                    return;
                }
            }
        }
    }

    /// Acts on a worker, since a scan blocks. Returns the members that it found.
    async fn run(&self, action: Action, known: BTreeSet<i32>) -> BTreeSet<i32> {
        let (done, members) = oneshot::channel();
        let job = Job { tree: self.clone(), action, known, found: BTreeMap::new(), done };
        WAITING_JOBS.lock().unwrap().push(job);
        drop(workers::run(run_waiting_jobs));
        members.await.expect("workers run every job")
    }

    fn members(&self, processes: &ProcessList, known: &BTreeSet<i32>) -> Vec<Process> {
        let is_anothers = |tag: u64| self.all_tags.contains(&tag) && !self.tags.contains(&tag);
        let roots = known.iter().chain([&self.leader]).flat_map(|pid| processes.related_to(*pid));
        let mut candidates: Vec<_> = roots.chain(processes.tagged(self.tags.clone())).collect();
        let mut members = BTreeMap::new();
        while let Some(process) = candidates.pop() {
            if !process.tag.is_some_and(is_anothers)
                && members.insert(process.pid, *process).is_none()
            {
                candidates.extend(processes.related_to(process.pid));
            }
        }
        let guest = getpid().as_raw_pid();
        members.into_values().filter(|member| member.pid != guest && !member.is_dead).collect()
    }
}

fn run_waiting_jobs() {
    let mut jobs = mem::take(&mut *WAITING_JOBS.lock().unwrap());
    for scans in 1..=MAX_SCANS {
        if jobs.is_empty() {
            return;
        }
        let processes = ProcessList::scan();
        let complete = jobs.extract_if(.., |job| job.take_scan(&processes, scans));
        complete.for_each(Job::finish);
    }
    jobs.into_iter().for_each(Job::finish);
}

impl Job {
    /// Returns whether the job has had all the scans that it needs.
    fn take_scan(&mut self, processes: &ProcessList, scans: usize) -> bool {
        let (mut members, leader) = (self.tree.members(processes, &self.known), self.tree.leader);
        let stops = matches!(self.action, Action::StopAndSignal(_));
        // Stopping the group as one catches a child that was forked since the scan.
        if stops && members.iter().any(|member| member.group == leader) {
            sys::kill(-leader, libc::SIGSTOP);
        }
        members.retain(|member| self.found.insert(member.pid, member.group).is_none());
        for member in &members {
            self.known.insert(member.pid);
            if stops {
                sys::kill(member.pid, libc::SIGSTOP);
            }
        }
        match self.action {
            // One scan misses the child of a process that forks and dies during the scan.
            Action::List => !members.is_empty() || scans > 1,
            Action::Signal(_) => true,
            Action::StopAndSignal(_) => members.is_empty(),
        }
    }

    fn finish(self) {
        match self.action {
            Action::List => {}
            Action::Signal(signal) => {
                // The group is signalled as one, so that a fork in it cannot slip through.
                sys::kill(-self.tree.leader, signal);
                let outside = self.found.iter().filter(|(_, group)| **group != self.tree.leader);
                outside.for_each(|(pid, _)| _ = sys::kill(*pid, signal));
            }
            Action::StopAndSignal(signal) => {
                for signal in [signal, libc::SIGCONT] {
                    self.found.keys().rev().for_each(|pid| _ = sys::kill(*pid, signal));
                }
            }
        }
        let _ = self.done.send(self.found.into_keys().collect());
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        os::unix::process::{CommandExt, ExitStatusExt},
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn members_are_found_by_tag_session_or_parent_unless_tagged_as_anothers() {
        let process = |pid, parent, session, tag| Process {
            pid,
            parent,
            group: session,
            session,
            tag,
            ..Default::default()
        };
        let processes = [
            process(1, 0, 1, None),
            process(5, 13, 5, None),
            process(10, 1, 10, None),
            process(11, 1, 10, None),
            process(12, 1, 12, Some(100)),
            process(13, 12, 13, Some(7)),
            process(14, 1, 14, None),
            process(20, 1, 20, None),
            process(21, 1, 10, Some(101)),
            process(22, 21, 22, None),
        ];
        let tree = ProcessTree { tags: 100..101, all_tags: 100..200, leader: 10 };
        let members = tree.members(&ProcessList::new(processes), &BTreeSet::from([14]));
        let pids: BTreeSet<_> = members.iter().map(|member| member.pid).collect();
        assert_eq!(pids, BTreeSet::from([5, 10, 11, 12, 13, 14]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_kill_is_still_waited_for() {
        let mut child = Command::new("sh")
            .args(["-c", "trap '' TERM; echo; exec sleep 600"])
            .process_group(0)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let tree = ProcessTree { tags: 0..0, all_tags: 0..0, leader: child.id().cast_signed() };

        let (start, starved) = (Instant::now(), 2 * (KILL_DELAY + KILL_WAIT));
        let mut ending = std::pin::pin!(tree.end());
        // Lets the worker send TERM, in real time, so that the wait for KILL has begun.
        for _ in 0..20 {
            assert!(futures_util::poll!(&mut ending).is_pending());
            std::thread::sleep(Duration::from_millis(10));
        }
        tokio::time::advance(starved).await;
        ending.await;
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
        assert!(start.elapsed() > starved, "it did not look again after the kill");
    }
}
