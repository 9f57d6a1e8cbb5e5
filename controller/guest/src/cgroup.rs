//! The sandbox's cgroup, version 1 or 2. What the platform does not show is `None`.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

pub struct Cgroup {
    memory: PathBuf,
    cpu: PathBuf,
    pids: PathBuf,
    // Read for every command, so kept open.
    memory_events: Option<File>,
    pids_events: Option<File>,
}

/// How often the sandbox has met its limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Events {
    pub oom_kills: u64,
    pub refused_forks: u64,
}

impl Cgroup {
    pub fn open() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::below(Path::new("/sys/fs/cgroup"), &membership)
    }

    fn below(root: &Path, membership: &str) -> Self {
        let [memory, cpu, pids] =
            ["memory", "cpuacct", "pids"].map(|name| directory(root, membership, name));
        Self {
            memory_events: File::open(memory.join("memory.events"))
                .or_else(|_| File::open(memory.join("memory.oom_control")))
                .ok(),
            pids_events: File::open(pids.join("pids.events")).ok(),
            memory,
            cpu,
            pids,
        }
    }

    pub fn events(&self) -> Events {
        let count = |file: &Option<File>, key| {
            let mut buffer = [0; 512];
            let length = file.as_ref()?.read_at(&mut buffer, 0).ok()?;
            value_of(str::from_utf8(&buffer[..length]).ok()?, key)
        };
        Events {
            oom_kills: count(&self.memory_events, "oom_kill").unwrap_or(0),
            refused_forks: count(&self.pids_events, "max").unwrap_or(0),
        }
    }

    /// Without the cache that the kernel would drop first, as `docker stats` has it.
    pub fn memory_bytes(&self) -> Option<u64> {
        let used = number(&self.memory, "memory.current")
            .or_else(|| number(&self.memory, "memory.usage_in_bytes"))?;
        let stat = fs::read_to_string(self.memory.join("memory.stat")).unwrap_or_default();
        let cache =
            value_of(&stat, "total_inactive_file").or_else(|| value_of(&stat, "inactive_file"));
        Some(used.saturating_sub(cache.unwrap_or(0)))
    }

    pub fn memory_limit_bytes(&self) -> Option<u64> {
        number(&self.memory, "memory.max").or_else(|| number(&self.memory, "memory.limit_in_bytes"))
    }

    pub fn cpu_seconds(&self) -> Option<f64> {
        let nanoseconds = number(&self.cpu, "cpuacct.usage").or_else(|| {
            let stat = fs::read_to_string(self.cpu.join("cpu.stat")).ok()?;
            value_of(&stat, "usage_usec")?.checked_mul(1000)
        })?;
        Some(nanoseconds as f64 / 1e9)
    }

    pub fn pids(&self) -> Option<u32> {
        number(&self.pids, "pids.current")?.try_into().ok()
    }
}

/// A container sees either its own cgroup at the mount, or the host's whole tree.
fn directory(root: &Path, membership: &str, controller: &str) -> PathBuf {
    let path_in = |wanted: &str| {
        membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == wanted).then_some(path)
        })
    };
    let (mount, path) = match path_in(controller) {
        Some(path) => (root.join(controller), path),
        None => (root.to_owned(), path_in("").unwrap_or("")),
    };
    let nested = mount.join(path.trim_start_matches('/'));
    if nested.is_dir() { nested } else { mount }
}

fn number(directory: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(directory.join(file)).ok()?.trim().parse().ok()
}

fn value_of(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*};

    use super::*;
    use crate::seeded::seeded;

    fn assert_reads(membership: &str, files: &[(&str, &str)]) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let cgroup = Cgroup::below(root.path(), membership);
        assert_eq!(cgroup.events(), Events { oom_kills: 2, refused_forks: 3 });
        assert_eq!((cgroup.memory_bytes(), cgroup.memory_limit_bytes()), (Some(900), Some(4096)));
        assert_eq!((cgroup.cpu_seconds(), cgroup.pids()), (Some(1.5), Some(7)));
    }

    #[test]
    fn version_1_is_read_at_its_mounts() {
        assert_reads(
            "3:pids:/docker/c\n2:cpu,cpuacct:/docker/c\n1:memory:/docker/c\n0::/\n",
            &[
                ("memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n"),
                ("memory/memory.usage_in_bytes", "1000\n"),
                ("memory/memory.limit_in_bytes", "4096\n"),
                ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n"),
                ("cpuacct/cpuacct.usage", "1500000000\n"),
                ("pids/pids.events", "max 3\n"),
                ("pids/pids.current", "7\n"),
            ],
        );
    }

    #[test]
    fn version_2_is_read_within_the_hosts_tree() {
        assert_reads(
            "0::/pods/c\n",
            &[
                ("memory.current", "999999\n"),
                ("pods/c/memory.events", "max 9\noom 4\noom_kill 2\noom_group_kill 0\n"),
                ("pods/c/memory.current", "1000\n"),
                ("pods/c/memory.max", "4096\n"),
                ("pods/c/memory.stat", "anon 5\ninactive_file 100\n"),
                ("pods/c/cpu.stat", "usage_usec 1500000\nuser_usec 1\n"),
                ("pods/c/pids.events", "max 3\n"),
                ("pods/c/pids.current", "7\n"),
            ],
        );
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn prop_a_key_is_not_taken_for_one_that_holds_it(
            values in btree_map("[ab_]{1,3}", any::<u64>(), 0..12),
            key in "[ab_]{1,3}",
        ) {
            let lines: Vec<_> = values.iter().map(|(key, value)| format!("{key} {value}\n")).collect();
            prop_assert_eq!(value_of(&lines.concat(), &key), values.get(&key).copied());
        }
    }
}
