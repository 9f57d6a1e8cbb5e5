//! Finds and signals all that a command started.
//!
//! Each command gets its own huge `RLIMIT_RSS`, which Linux ignores and children inherit: it
//! survives `setsid`, a double fork and `env -i`. For a process that has lost that tag, and on
//! a kernel that keeps none, the session and the line of parents still count.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    ops::Range,
    time::{Duration, SystemTime},
};

use rustix::process::{Pid, Resource, getpid, getrlimit};
use tokio::time::{Instant, sleep};

use crate::{limits::KILL_DELAY, sys};

/// How long killed processes may take to go. One that the guest may not signal never does.
const KILL_WAIT: Duration = Duration::from_secs(2);
/// Only its parent hears of a process's end, so the guest has to look.
const FIRST_LOOK: Duration = Duration::from_millis(2);
const SLOWEST_LOOK: Duration = Duration::from_millis(100);
/// Bounds the chase of processes that fork and cannot be stopped.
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

    pub fn family(&self, index: u64, leader: Pid) -> Family {
        let tag = self.nth(index);
        Family { tags: tag..tag + 1, all_tags: self.0.clone(), leader: leader.as_raw_pid() }
    }

    /// All that any command started.
    pub fn everyone(&self) -> Family {
        Family { tags: self.0.clone(), all_tags: self.0.clone(), leader: getpid().as_raw_pid() }
    }
}

#[derive(Clone)]
pub struct Family {
    tags: Range<u64>,
    all_tags: Range<u64>,
    /// Leads the family's session and first process group.
    leader: i32,
}

#[derive(Debug, PartialEq)]
struct Process {
    pid: i32,
    parent: i32,
    group: i32,
    session: i32,
    is_dead: bool,
    tag: Option<u64>,
}

impl Family {
    pub fn signal(&self, signal: i32) {
        if signal == libc::SIGKILL {
            return self.signal_at_once(signal, &mut BTreeSet::new());
        }
        // The group is signalled as one, so that a fork in it cannot slip through.
        let members = self.scan(&BTreeSet::new());
        sys::kill(-self.leader, signal);
        for member in members.iter().filter(|member| member.group != self.leader) {
            sys::kill(member.pid, signal);
        }
    }

    /// TERM, then KILL for those that stay. Returns once they are gone.
    pub async fn end(&self) {
        // Remembered, since a parent that dies takes the proof of kinship with it.
        let mut known = BTreeSet::new();
        self.signal_at_once(libc::SIGTERM, &mut known);
        let kill_at = Instant::now() + KILL_DELAY;
        let (mut pause, mut first_kill) = (FIRST_LOOK, None);
        loop {
            sleep(pause).await;
            pause = SLOWEST_LOOK.min(pause * 2);
            known = self.scan(&known).iter().map(|member| member.pid).collect();
            // One scan misses the child of a process that forks and dies during it.
            if known.is_empty() && self.scan(&known).is_empty() {
                return;
            }
            if Instant::now() >= kill_at {
                self.signal_at_once(libc::SIGKILL, &mut known);
                // From the kill itself, which is late if the family leaves the guest little CPU.
                if first_kill.get_or_insert_with(Instant::now).elapsed() >= KILL_WAIT {
                    return;
                }
            }
        }
    }

    /// Stops every member first, so that none forks, or runs on after its child's death.
    fn signal_at_once(&self, signal: i32, known: &mut BTreeSet<i32>) {
        let mut stopped = BTreeSet::new();
        for _ in 0..MAX_SCANS {
            let before = stopped.len();
            let members = self.scan(known);
            // As a group, which catches a child that was forked since the scan.
            if members.iter().any(|member| member.group == self.leader) {
                sys::kill(-self.leader, libc::SIGSTOP);
            }
            for member in members.iter().filter(|member| stopped.insert(member.pid)) {
                known.insert(member.pid);
                sys::kill(member.pid, libc::SIGSTOP);
            }
            if stopped.len() == before {
                break;
            }
        }
        for signal in [signal, libc::SIGCONT] {
            for pid in stopped.iter().rev() {
                sys::kill(*pid, signal);
            }
        }
    }

    fn scan(&self, known: &BTreeSet<i32>) -> Vec<Process> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let guest = getpid().as_raw_pid();
        let mut members = self.members(pids.filter_map(Process::read).collect(), known);
        members.retain(|member| member.pid != guest && !member.is_dead);
        members
    }

    fn members(&self, mut others: Vec<Process>, known: &BTreeSet<i32>) -> Vec<Process> {
        let has_tag_in = |process: &Process, tags: &Range<u64>| {
            process.tag.is_some_and(|tag| tags.contains(&tag))
        };
        others.retain(|other| has_tag_in(other, &self.tags) || !has_tag_in(other, &self.all_tags));
        let mut members = Vec::new();
        let mut kin: HashSet<i32> = known.iter().copied().chain([self.leader]).collect();
        loop {
            let before = members.len();
            members.extend(others.extract_if(.., |other| {
                let related = [other.pid, other.parent, other.session];
                let belongs =
                    has_tag_in(other, &self.tags) || related.iter().any(|pid| kin.contains(pid));
                if belongs {
                    kin.insert(other.pid);
                }
                belongs
            }));
            if members.len() == before {
                return members;
            }
        }
    }
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // Another user's limits can be read only from the file.
        let tag = sys::rss_limit_of(pid).or_else(|| {
            let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
            let line = limits.lines().find_map(|line| line.strip_prefix("Max resident set"))?;
            line.split_whitespace().nth(1)?.parse().ok()
        });
        Self::parse(pid, &stat, tag)
    }

    fn parse(pid: i32, stat: &[u8], tag: Option<u64>) -> Option<Self> {
        // The program's name comes first, in brackets, and may hold any byte.
        let after_name = str::from_utf8(&stat[memchr::memrchr(b')', stat)? + 1..]).ok()?;
        let fields: Vec<_> = after_name.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse::<i32>().ok();
        // A process whose first thread has ended looks like a zombie while the others run.
        let is_dead = matches!(*fields.first()?, "Z" | "X") && number(17)? <= 1;
        Some(Self { pid, parent: number(1)?, group: number(2)?, session: number(3)?, is_dead, tag })
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        os::unix::process::{CommandExt, ExitStatusExt},
        process::{Command, Stdio},
    };

    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::seeded::seeded;

    #[test]
    fn kin_are_found_by_tag_session_or_parent_unless_tagged_as_anothers() {
        let process = |pid, parent, session, tag| Process {
            pid,
            parent,
            group: session,
            session,
            is_dead: false,
            tag,
        };
        let processes = vec![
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
        let family = Family { tags: 100..101, all_tags: 100..200, leader: 10 };
        let members = family.members(processes, &BTreeSet::from([14]));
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
        let family = Family { tags: 0..0, all_tags: 0..0, leader: child.id().cast_signed() };

        let (start, starved) = (Instant::now(), 2 * (KILL_DELAY + KILL_WAIT));
        tokio::join!(biased; family.end(), tokio::time::advance(starved));
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
        assert!(start.elapsed() > starved, "it did not look again after the kill");
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn prop_no_name_disguises_a_process(
            name in vec(prop_oneof![any::<u8>(), prop::sample::select(&b") Z1\n"[..])], 0..16),
            state in "[RSZ]",
            threads in 1..3,
        ) {
            let rest = format!(") {state} 2 3 4{} {threads} 0\n", " 0".repeat(13));
            let stat = [b"9 (", &name[..], rest.as_bytes()].concat();
            let is_dead = state == "Z" && threads == 1;
            let expected = Process { pid: 9, parent: 2, group: 3, session: 4, is_dead, tag: None };
            prop_assert_eq!(Process::parse(9, &stat, None), Some(expected));
        }
    }
}
