//! Describes every process in the sandbox, also those that a finished command left running.

use std::{
    collections::HashMap,
    env,
    fs::{self, File},
    io::Read,
    os::unix::ffi::OsStringExt,
    time::{Duration, SystemTime},
};

use rustix::time::{ClockId, clock_gettime};
use sandgate_proto::v1::{OsProcess, OsProcessList};

use super::process_list::{self, Process};
use crate::{
    limits::{LISTED_COMMAND_BYTES, MAX_LISTED_OS_PROCESSES},
    users,
};

/// The unit of the times in /proc, on every CPU that the guest is built for.
const TICKS_PER_SECOND: f64 = 100.0;

/// The ids of the commands, by the marks that their descendants inherit.
#[derive(Default)]
pub struct CommandIds {
    pub by_tag: HashMap<u64, String>,
    /// For a kernel that keeps no tag.
    pub by_session: HashMap<i32, String>,
}

/// Blocks. With `uids`, it lists only the processes of those users.
pub fn list(commands: &CommandIds, uids: Option<&[u32]>) -> OsProcessList {
    let names = users::names_by_uid();
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    let booted_at = SystemTime::now() - uptime;
    let own_program = env::args_os().next().unwrap_or_default().into_vec();

    let describe = |process: Process| {
        let status = fs::read(format!("/proc/{}/status", process.pid)).ok()?;
        let status = String::from_utf8_lossy(&status);
        let uid = first_word(&status, "Uid:")?.parse().ok()?;
        let arguments = read_arguments(process.pid);
        // A bridge's parent is outside the sandbox, which the workload cannot imitate.
        let is_bridge = process.parent == 0 && arguments.starts_with(&own_program);
        let is_own = is_bridge || process.pid.cast_unsigned() == std::process::id();
        if is_own || uids.is_some_and(|uids| !uids.contains(&uid)) {
            return None;
        }
        let by_tag = process.tag.and_then(|tag| commands.by_tag.get(&tag));
        let process_id = by_tag.or_else(|| commands.by_session.get(&process.session));
        let kibibytes = first_word(&status, "VmRSS:").and_then(|size| size.parse::<u64>().ok());
        let age_of_system = Duration::from_secs_f64(process.start_ticks as f64 / TICKS_PER_SECOND);
        Some(OsProcess {
            pid: process.pid.cast_unsigned(),
            parent_pid: process.parent.cast_unsigned(),
            command: command_text(&arguments, first_word(&status, "Name:").unwrap_or_default()),
            user: names.get(&uid).cloned().unwrap_or_else(|| uid.to_string()),
            memory_bytes: kibibytes.unwrap_or(0).saturating_mul(1024),
            cpu_seconds: process.cpu_ticks as f64 / TICKS_PER_SECOND,
            started_at: booted_at.checked_add(age_of_system).map(Into::into),
            process_id: process_id.cloned().unwrap_or_default(),
        })
    };
    let alive = process_list::read_all().filter(|process| !process.is_dead);
    keep_largest(alive.filter_map(describe).collect(), MAX_LISTED_OS_PROCESSES)
}

fn keep_largest(mut processes: Vec<OsProcess>, count: usize) -> OsProcessList {
    let omitted = processes.len().saturating_sub(count) as u32;
    processes.sort_unstable_by_key(|process| std::cmp::Reverse(process.memory_bytes));
    processes.truncate(count);
    processes.sort_unstable_by_key(|process| process.pid);
    OsProcessList { processes, omitted }
}

fn first_word<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next())
}

fn read_arguments(pid: i32) -> Vec<u8> {
    let mut arguments = Vec::new();
    if let Ok(file) = File::open(format!("/proc/{pid}/cmdline")) {
        let _ = file.take(LISTED_COMMAND_BYTES as u64).read_to_end(&mut arguments);
    }
    arguments
}

/// A process can erase its arguments. It then shows as its name in brackets, as in `ps`.
fn command_text(arguments: &[u8], name: &str) -> String {
    let text = String::from_utf8_lossy(arguments).replace('\0', " ");
    match text.trim_end() {
        "" => format!("[{name}]"),
        text => text[..text.floor_char_boundary(LISTED_COMMAND_BYTES)].to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::seeded::seeded;

    #[test]
    fn past_the_limit_those_with_the_least_memory_are_left_out() {
        let process = |(pid, memory_bytes)| OsProcess { pid, memory_bytes, ..Default::default() };
        let list = keep_largest([(4, 90), (2, 10), (3, 50), (5, 20)].map(process).into(), 2);
        assert_eq!((list.processes, list.omitted), ([(3, 50), (4, 90)].map(process).into(), 2));
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn prop_any_arguments_give_a_short_text(arguments in vec(any::<u8>(), 0..300)) {
            let text = command_text(&arguments, "name");
            prop_assert!((1..=LISTED_COMMAND_BYTES).contains(&text.len()) && !text.contains('\0'));
        }
    }
}
