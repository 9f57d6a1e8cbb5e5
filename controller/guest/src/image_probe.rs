//! Reports how a node starts an image, which the Kubernetes API does not tell. The controller
//! mounts the guest over the image's program, so the guest gets that program's arguments.

use std::{
    env, fs,
    io::{self, Write},
    iter,
    os::unix::ffi::OsStringExt,
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::getpid,
};
use sandgate_proto::guest::{exit_code, image_probe::HEADER};

use crate::{pod::TERMINATION_LOG, sys};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Writes the report that [`sandgate_proto::guest::image_probe`] describes.
pub fn run() -> io::Result<i32> {
    if !getpid().is_init() {
        return fail_as_hook();
    }
    sys::block_signals();
    let signals = sys::open_signals()?;
    let fields = [HEADER.into(), env::current_dir()?.into_os_string()].into_iter();
    let fields = fields.chain(env::args_os()).map(OsStringExt::into_vec);
    let report: Vec<_> = fields.flat_map(|field| field.into_iter().chain(iter::once(0))).collect();
    let mut log = fs::File::create(TERMINATION_LOG)?;
    log.write_all(&report)?;
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&signals, PollFlags::IN)], None))?;
    write!(log, "{}", sys::read_signal(&signals)?.ssi_signo).map(|()| 0)
}

/// When a postStart hook fails, the node stops the container with the image's STOPSIGNAL.
fn fail_as_hook() -> io::Result<i32> {
    while fs::metadata(TERMINATION_LOG)?.len() == 0 {
        thread::sleep(POLL_INTERVAL);
    }
    Ok(exit_code::FAILED)
}
