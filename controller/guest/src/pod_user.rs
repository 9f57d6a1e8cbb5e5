//! The default user of a pod under `dev`. On an engine the controller does this work, but
//! Kubernetes shows it neither the image's USER nor the container's files.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::lchown,
    path::Path,
};

use rustix::process::{getegid, geteuid};
use sandgate_proto::guest::{GuestConfig, UNLISTED_USER_NAME};

use crate::users::Account;

/// Runs in an init container that has the image's USER, and writes that user into `file`.
pub fn report(file: &Path) -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw().to_string(), getegid().as_raw());
    // Naming a group would leave out the user's supplementary ones.
    let has_own_group = Account::look_up(&uid).is_some_and(|account| account.gid == gid);
    fs::write(file, if has_own_group { uid } else { format!("{uid}:{gid}") })
}

/// Gives a new working directory to `user`, which may be the path of a report.
pub fn give(directory: &Path, user: &str) -> io::Result<()> {
    let user = if user.starts_with('/') { fs::read_to_string(user)? } else { user.to_owned() };
    let account = require(&user)?;
    lchown(directory, Some(account.uid), Some(account.gid))
}

/// Does what the configuration's `default_user_file` and `prepare_default_user` ask.
pub fn prepare(config: &mut GuestConfig) -> io::Result<()> {
    if !config.default_user_file.is_empty() {
        config.default_user = fs::read_to_string(&config.default_user_file)?;
    }
    if config.prepare_default_user
        && let Account { uid, gid, name: None, .. } = require(&config.default_user)?
        && uid != 0
    {
        // sudo, ssh and git fail for a number that is not listed. The file may be read-only.
        let entry = format!("{UNLISTED_USER_NAME}:x:{uid}:{gid}:{UNLISTED_USER_NAME}:/tmp:/bin/sh");
        if fs::read("/etc/passwd").is_ok_and(|table| table.ends_with(b"\n"))
            && let Ok(mut table) = File::options().append(true).open("/etc/passwd")
        {
            writeln!(table, "{entry}")?;
        }
    }
    Ok(())
}

fn require(user: &str) -> io::Result<Account> {
    Account::look_up(user).ok_or_else(|| {
        io::Error::other(format!("the image has no user {user:?}: give a number, or another name"))
    })
}
