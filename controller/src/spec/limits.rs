//! The defaults and bounds of a spec. Fingerprints leave out a field that states its default,
//! so changing a default here would change stored fingerprints.

pub const DEFAULT_WORKING_DIR: &str = "/workspace";
pub const DEFAULT_LIFETIME_SECONDS: u32 = 3600;
pub const DEFAULT_MEMORY_BYTES: u64 = 2 << 30;
pub const MAX_DEFAULT_SHM_BYTES: u64 = 2 << 30;
pub const DEFAULT_CPUS: f64 = 2.0;
pub const DEFAULT_PIDS: u32 = 512;
pub const DEFAULT_SHELL: [&str; 2] = ["sh", "-c"];
pub const DEFAULT_READY_TIMEOUT_SECONDS: u32 = 60;

pub const MAX_READY_TIMEOUT_SECONDS: u32 = 3600;
pub const MAX_SERVICES: usize = 16;
/// The longest name that DNS allows.
pub const MAX_ALIAS_BYTES: usize = 253;
pub const MAX_SECONDS: u32 = 366 * 24 * 3600;
/// The guest and a shell need this much.
pub const MIN_MEMORY_BYTES: u64 = 16 << 20;
pub const MIN_CPUS: f64 = 0.01;
pub const MAX_CPUS: f64 = 4096.0;
/// The threads of the guest, and of the runtime while it starts, count too.
pub const MIN_PIDS: u32 = 16;
/// The kernel's maximum.
pub const MAX_PIDS: u32 = 1 << 22;
pub const MIN_DISK_BYTES: u64 = 1 << 20;
pub const MIN_SHM_BYTES: u64 = 4096;

/// The most entries in `volumes`, `labels`, `cap_add` or `shell`.
pub const MAX_ITEMS: usize = 64;
pub const MAX_ALLOWED_HOSTS: usize = 256;
pub const MAX_SECRETS: usize = 16;
pub const MAX_SECRET_HOSTS: usize = 32;
pub const MAX_SECRET_HEADERS: usize = 8;
/// A secret's variable, one of its headers, or the name of an operator's secret.
pub const MAX_SECRET_NAME_BYTES: usize = 128;
/// The longest path, label or other text field.
pub const MAX_TEXT_BYTES: usize = 4096;
/// All of `env` travels in one variable, which the kernel limits to 128 KiB.
pub const MAX_ENV_BYTES: usize = 64 << 10;
/// `shell` is in that variable too, which is in base64.
pub const MAX_ENV_AND_SHELL_BYTES: usize = 86 << 10;
/// The rest of a spec is stored in a label, and sent with each listed sandbox.
pub const MAX_STORED_BYTES: usize = 64 << 10;
