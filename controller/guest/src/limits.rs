//! The guest's sizes, counts and deadlines. `docs/limits.md` has the main ones.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Each counts against the sandbox's process limit.
pub const WORKER_THREADS: usize = 3;

// The idle timeout

/// A workload that uses more than this share of one CPU is not idle. A server that waits uses less.
pub const BUSY_CPU_SHARE: f64 = 0.05;
pub const MAX_CPU_SAMPLE_INTERVAL: Duration = Duration::from_secs(5);

// Links

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_HANDSHAKES: usize = 64;
pub const REDIAL_INTERVAL: Duration = Duration::from_millis(200);
pub const BRIDGE_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A link is pinged after this much silence.
pub const PING_INTERVAL: Duration = Duration::from_secs(10);
pub const PING_TIMEOUT: Duration = Duration::from_secs(20);

// Repeated requests

/// Their hashes take about 600 KiB.
pub const MAX_LOGGED_REQUESTS: usize = 50_000;
/// The results of edits, removals and signals.
pub const MAX_KEPT_RESULTS: usize = 1024;

// Commands

pub const MAX_PROCESS_ID_BYTES: usize = 64;
pub const MAX_RUNNING_COMMANDS: usize = 4096;
pub const MAX_FINISHED_COMMANDS: usize = 1024;
pub const FINISHED_RETENTION: Duration = Duration::from_secs(600);
pub const MAX_DISCONNECT_GRACE: Duration = Duration::from_secs(600);
/// From TERM to KILL.
pub const KILL_DELAY: Duration = Duration::from_secs(2);
/// How long a cancel waits for an Exec that it has overtaken.
pub const EARLY_CANCEL_RETENTION: Duration = Duration::from_secs(30);
pub const MAX_EARLY_CANCELS: usize = 1024;
/// Linux's limit on one argument or variable, with its closing NUL.
pub const MAX_ARGUMENT_BYTES: usize = 128 * KIB;
pub const LISTED_COMMAND_BYTES: usize = 256;
pub const MAX_LISTED_OS_PROCESSES: usize = 1000;
pub const MAX_REMEMBERED_WRITERS: usize = 256;

// Cells

pub const MAX_CONTEXTS: usize = 16;
/// From the interrupt of the interpreter alone to that of its process group, which reaches a
/// child that the cell waits for, but also the servers that earlier cells started.
pub const GROUP_INTERRUPT_DELAY: Duration = Duration::from_secs(1);
/// From a timeout or a cancel to the kill of the interpreter.
pub const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(5);

// Output

/// How far a command may write ahead of its slowest stream.
pub const READ_AHEAD_BYTES: u64 = 512 * KIB as u64;
/// One command's replay buffer: the read-ahead, and more than every window and send buffer
/// between here and a client.
pub const REPLAY_BYTES: usize = 10 * MIB;
/// The replay buffers of all running commands, and at most a quarter of the sandbox's memory.
pub const RUNNING_REPLAY_BYTES: usize = 128 * MIB;
/// The replay buffers of all finished commands.
pub fn finished_replay_bytes(sandbox_memory_bytes: usize) -> usize {
    (12 * MIB).min(sandbox_memory_bytes / 8)
}
/// The tail of capped output, which waits in memory.
pub const MAX_TAIL_BYTES: u64 = 4 * MIB as u64;
pub const MAX_INLINE_BYTES: u64 = 8 * MIB as u64;
pub const DEFAULT_CAPTURE_BYTES: u64 = 10 * MIB as u64;
pub const PREVIEW_LINES: usize = 5;
pub const PREVIEW_BYTES: usize = 2000;

// Network

pub const PORT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_PROXY_CONNECTIONS: usize = 256;
pub const MAX_PROXY_HEAD_BYTES: usize = 64 * KIB;
pub const MAX_PROXY_HEADERS: usize = 128;
pub const PROXY_HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for a controller to restart.
pub const EGRESS_WATCHER_TIMEOUT: Duration = Duration::from_secs(5);
pub const EGRESS_ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// Each of the image's files of root certificates.
pub const MAX_ROOTS_FILE_BYTES: u64 = 4 << 20;
