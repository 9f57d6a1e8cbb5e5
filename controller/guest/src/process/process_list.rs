//! The sandbox's processes, as one scan of /proc found them.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    ops::Range,
};

use crate::sys;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub is_dead: bool,
    pub tag: Option<u64>,
    pub cpu_ticks: u64,
    /// Since the system's boot.
    pub start_ticks: u64,
}

/// Indexed, so that finding one command's processes does not cost a pass over all the others.
#[derive(Default)]
pub struct ProcessList {
    by_tag: BTreeMap<u64, Vec<Process>>,
    /// Each process under its own pid, its parent's and its session's.
    by_pid: HashMap<i32, Vec<Process>>,
}

pub fn read_all() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(Process::read)
}

impl ProcessList {
    pub fn scan() -> Self {
        Self::new(read_all())
    }

    pub fn new(processes: impl IntoIterator<Item = Process>) -> Self {
        let mut list = Self::default();
        for process in processes {
            if let Some(tag) = process.tag {
                list.by_tag.entry(tag).or_default().push(process);
            }
            for pid in [process.pid, process.parent, process.session] {
                list.by_pid.entry(pid).or_default().push(process);
            }
        }
        list
    }

    pub fn tagged(&self, tags: Range<u64>) -> impl Iterator<Item = &Process> {
        self.by_tag.range(tags).flat_map(|(_, processes)| processes)
    }

    /// The process `pid`, its children, and the members of the session that it leads.
    pub fn related_to(&self, pid: i32) -> &[Process] {
        self.by_pid.get(&pid).map_or(&[], Vec::as_slice)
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
        let ticks =
            |index: usize| fields.get(index).and_then(|text| text.parse().ok()).unwrap_or(0u64);
        let (parent, group, session) = (number(1)?, number(2)?, number(3)?);
        let (cpu_ticks, start_ticks) = (ticks(11).saturating_add(ticks(12)), ticks(19));
        Some(Self { pid, parent, group, session, is_dead, tag, cpu_ticks, start_ticks })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::seeded::seeded;

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn prop_no_name_disguises_a_process(
            name in vec(prop_oneof![any::<u8>(), prop::sample::select(&b") Z1\n"[..])], 0..16),
            state in "[RSZ]",
            threads in 1..3,
        ) {
            let rest = format!(") {state} 2 3 4{} 5 6 0 0 0 0 {threads} 0 7\n", " 0".repeat(7));
            let stat = [b"9 (", &name[..], rest.as_bytes()].concat();
            let is_dead = state == "Z" && threads == 1;
            let ids = Process { pid: 9, parent: 2, group: 3, session: 4, ..Default::default() };
            let expected = Process { is_dead, cpu_ticks: 11, start_ticks: 7, ..ids };
            prop_assert_eq!(Process::parse(9, &stat, None), Some(expected));
        }
    }
}
