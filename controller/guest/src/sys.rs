//! The system calls that have no safe wrapper. No other module of the guest uses `unsafe`.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    io,
    mem::{self, MaybeUninit},
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    ptr,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::{self, Pid, Resource, Rlimit},
};
use tokio::io::{Interest, unix::AsyncFd};

use crate::users::Account;

/// What the child does between `clone` and `execve` needs far less.
const CHILD_STACK_BYTES: usize = 64 << 10;

/// A program to start, in a session of its own.
pub struct Program<'a> {
    /// Tried in order, as the directories of `PATH` are.
    pub paths: &'a [CString],
    pub argv: &'a [CString],
    pub env: &'a [&'a CStr],
    pub cwd: &'a CStr,
    /// They become descriptors 0, 1, 2 and so on. None may be below its new number.
    pub descriptors: &'a [BorrowedFd<'a>],
    /// Descriptor 0 becomes the controlling terminal.
    pub terminal: bool,
    /// Applied where the kernel allows it.
    pub limits: &'a [(Resource, Rlimit)],
    /// None keeps the guest's user.
    pub account: Option<&'a Account>,
}

pub struct Spawned {
    pub pid: Pid,
    /// The child has offered itself to the OOM killer. Only root's can, before its exec.
    pub oom_score_raised: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum SpawnError {
    Setup(Errno),
    Directory(Errno),
    Exec(Errno),
}

struct Child<'a> {
    program: &'a Program<'a>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    oom_score_raised: bool,
    error: Option<SpawnError>,
}

/// Starts a program without copying the guest's page tables, as `posix_spawn` does, which
/// can neither set a limit nor take a terminal. A child that fails is left to the reaper.
pub fn spawn(program: &Program<'_>) -> Result<Spawned, SpawnError> {
    let mut child = Child {
        program,
        argv: program.argv.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect(),
        env: program.env.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect(),
        oom_score_raised: false,
        error: None,
    };
    let mut stack = [MaybeUninit::<u128>::uninit(); CHILD_STACK_BYTES / size_of::<u128>()];
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends this thread until the child has called execve or exited,
    // so `child` and `stack` outlive its use of them. It neither allocates nor locks.
    let pid = unsafe {
        libc::clone(run_child, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut child).cast())
    };
    match (Pid::from_raw(pid.max(0)), child.error) {
        (None, _) => Err(SpawnError::Setup(last_errno())),
        (Some(_), Some(error)) => Err(error),
        (Some(pid), None) => Ok(Spawned { pid, oom_score_raised: child.oom_score_raised }),
    }
}

extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passed its own `Child`, and is suspended.
    let child = unsafe { &mut *child.cast::<Child<'_>>() };
    child.error = Some(match child.prepare() {
        Ok(()) => SpawnError::Exec(child.exec()),
        Err(error) => error,
    });
    127
}

impl Child<'_> {
    fn prepare(&mut self) -> Result<(), SpawnError> {
        let program = self.program;
        start_session().map_err(SpawnError::Setup)?;
        self.oom_score_raised =
            rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty())
                .and_then(|file| rustix::io::write(file, b"1000"))
                .is_ok();
        if program.terminal {
            process::ioctl_tiocsctty(program.descriptors[0]).map_err(SpawnError::Setup)?;
        }
        for (number, descriptor) in (0..).zip(program.descriptors) {
            // SAFETY: the child has its own descriptor table, so nothing of the guest's is
            // replaced. dup2 clears close-on-exec only if the two numbers differ.
            let failed = unsafe {
                libc::dup2(descriptor.as_raw_fd(), number) < 0
                    || libc::fcntl(number, libc::F_SETFD, 0) < 0
            };
            if failed {
                return Err(SpawnError::Setup(last_errno()));
            }
        }
        for (resource, limit) in program.limits {
            let _ = process::setrlimit(*resource, *limit);
        }
        if let Some(account) = program.account {
            account.assume(account.uid).map_err(SpawnError::Setup)?;
        }
        process::chdir(program.cwd).map_err(SpawnError::Directory)?;
        set_signal_mask(&no_signals());
        Ok(())
    }

    fn exec(&self) -> Errno {
        let mut cause = Errno::NOENT;
        for path in self.program.paths {
            // SAFETY: both arrays end in a null pointer, and point into `program`'s strings.
            unsafe { libc::execve(path.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) };
            match last_errno() {
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS => cause = Errno::ACCESS,
                other => return other,
            }
        }
        cause
    }
}

/// rustix would take the 0 that some releases of gVisor return for a process id.
pub fn start_session() -> Result<(), Errno> {
    // SAFETY: setsid touches no memory.
    if unsafe { libc::setsid() } < 0 { Err(last_errno()) } else { Ok(()) }
}

fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

fn no_signals() -> libc::sigset_t {
    // SAFETY: a signal set is plain bits, and none is set in the empty one.
    unsafe { mem::zeroed() }
}

fn all_signals() -> libc::sigset_t {
    let mut set = no_signals();
    // SAFETY: the set is ours to write.
    unsafe { libc::sigfillset(&mut set) };
    set
}

fn set_signal_mask(set: &libc::sigset_t) {
    // SAFETY: the set is valid, and the old one is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, set, ptr::null_mut()) };
}

/// Blocks every signal, for this thread and those it starts, and gives each its default
/// action: so no handler runs in a child, and no command inherits an ignored signal.
pub fn block_signals() {
    set_signal_mask(&all_signals());
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// A descriptor from which [`read_signal`] takes the blocked signals.
pub fn open_signals() -> io::Result<OwnedFd> {
    // SAFETY: the set is valid, and a descriptor that signalfd returns has no other owner.
    unsafe {
        match libc::signalfd(-1, &all_signals(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

pub fn read_signal(signals: &OwnedFd) -> io::Result<libc::signalfd_siginfo> {
    let mut bytes = [0_u8; size_of::<libc::signalfd_siginfo>()];
    rustix::io::read(signals, &mut bytes)?;
    // SAFETY: the structure has only integers, so any bytes are a value of it.
    Ok(unsafe { mem::transmute::<[u8; 128], libc::signalfd_siginfo>(bytes) })
}

/// A negative `target` names a process group. rustix has no safe real-time signals.
pub fn kill(target: i32, signal: i32) -> bool {
    // SAFETY: kill touches no memory.
    target.abs() > 1 && unsafe { libc::kill(target, signal) } == 0
}

/// Kills every other process of the PID namespace. Does nothing unless this process is its PID 1.
pub fn kill_namespace() {
    if process::getpid().is_init() {
        // SAFETY: kill touches no memory.
        unsafe { libc::kill(-1, libc::SIGKILL) };
    }
}

/// The hard `RLIMIT_RSS` of a process of the same user.
pub fn rss_limit_of(pid: i32) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is ours to write, and no new limit is given.
    let status = unsafe { libc::prlimit(pid, libc::RLIMIT_RSS, ptr::null(), &mut limit) };
    (status == 0).then_some(limit.rlim_max)
}

/// Lets the event loop wait on a descriptor.
pub fn register(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open and the same, and no caller swaps it out.
    unsafe { AsyncFd::register_with_interest(descriptor, interest) }.map_err(io::Error::from)
}

pub fn close_on_exec(descriptor: RawFd) {
    // SAFETY: the flag changes nothing in this process, whoever owns the descriptor.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
}

/// Returns true in the child. Call it before any thread is started.
pub fn fork() -> io::Result<bool> {
    // SAFETY: with one thread, the child inherits no lock that another holds.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(pid == 0),
    }
}

/// Keeps freed chunks of a stream for the next ones: glibc would map and unmap each.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt only sets the allocator's parameters.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

/// Gives freed memory back to the kernel, which musl does by itself.
pub fn trim_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The process at the other end of a Unix socket, or 0 if it is outside this PID namespace.
/// rustix's own call cannot represent that 0.
pub fn peer_pid(socket: BorrowedFd<'_>) -> io::Result<i32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = mem::size_of_val(&peer) as libc::socklen_t;
    let (level, name, value) = (libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast());
    // SAFETY: `value` points to `length` writable bytes.
    match unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, value, &raw mut length) } {
        0 => Ok(peer.pid),
        _ => Err(io::Error::last_os_error()),
    }
}
