//! Whom a command or a file call acts as.

use std::{
    cell::Cell,
    collections::HashMap,
    fs::File,
    io::{self, Read},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    sync::Arc,
};

use rustix::{
    fs::fchown,
    process::{Gid, Uid, getegid, geteuid},
    thread::{
        CapabilitySet, capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
    },
};
use sandgate_proto::{Failure, guest::GuestConfig, v1::ErrorReason};

const MAX_TABLE_BYTES: u64 = 4 << 20;
/// As `useradd` allows.
const MAX_NAME_BYTES: usize = 32;

thread_local! {
    static IS_SWITCHED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug, PartialEq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups.
    groups: Vec<Gid>,
    /// Both are None for a number that /etc/passwd does not list.
    pub name: Option<String>,
    pub home: Option<String>,
}

/// The default is the guest's own user, which needs no switch.
#[derive(Clone, Debug, Default)]
pub struct User(Option<Arc<Account>>);

#[derive(Default)]
pub struct Users {
    can_switch: bool,
    default: String,
}

impl Users {
    pub fn new(config: &GuestConfig) -> Self {
        Self { can_switch: config.switch_users, default: config.default_user.clone() }
    }

    /// The tables are read for each call, since a command may have added the user.
    pub fn resolve(&self, requested: &str) -> Result<User, Failure> {
        let text = if requested.is_empty() { &self.default } else { requested };
        if text.is_empty() {
            return Ok(User::default());
        }
        let account = Account::look_up(text);
        let is_own = account.as_ref().is_some_and(|account| {
            account.uid == geteuid().as_raw()
                && (account.gid == getegid().as_raw() || !text.contains(':'))
        });
        match account {
            _ if is_own => Ok(User::default()),
            _ if !self.can_switch => {
                let message = format!(
                    "cannot act as {text:?}: this sandbox has only its own user, {}. Leave `user` \
                     out, or create the sandbox with profile=\"dev\"",
                    self.default_name()
                );
                Err(Failure::new(ErrorReason::UserNotAllowed, message).with("user", text))
            }
            Some(account) => Ok(User(Some(Arc::new(account)))),
            None => {
                let problem =
                    format!("the sandbox has no {text:?}: add it with useradd, or give a number");
                Err(Failure::invalid("user", problem))
            }
        }
    }

    pub fn default_name(&self) -> String {
        let own_uid = geteuid().as_raw().to_string();
        let text = if self.default.is_empty() { &own_uid } else { &self.default };
        let account = Account::look_up(text);
        account.and_then(|account| account.name).unwrap_or_else(|| text.clone())
    }
}

impl Account {
    pub fn own() -> Self {
        let text = format!("{}:{}", geteuid().as_raw(), getegid().as_raw());
        Self::find(&text, &read_table("/etc/passwd"), "").expect("numbers need no entry")
    }

    pub fn look_up(text: &str) -> Option<Self> {
        Self::find(text, &read_table("/etc/passwd"), &read_table("/etc/group"))
    }

    /// Reads `USER[:GROUP]` as a container runtime does: a number needs no entry, and then has
    /// group 0. Naming a group leaves out the supplementary ones.
    fn find(text: &str, passwd: &str, groups: &str) -> Option<Self> {
        let (user, group) =
            text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
        let entry = find_entry(passwd, user);
        let field = |index: usize| entry.as_ref()?.get(index).copied();
        let uid = parse_id(field(2).unwrap_or(user))?;
        let gid = match group {
            Some(group) => parse_id(find_entry(groups, group).map_or(group, |entry| entry[2]))?,
            None => field(3).and_then(parse_id).unwrap_or(0),
        };
        let memberships = entries(groups).filter(|entry| {
            let mut members = entry.get(3).unwrap_or(&"").split(',');
            group.is_none() && members.any(|member| Some(member) == field(0))
        });
        let groups = memberships.filter_map(|entry| parse_id(entry[2])).chain([gid]);
        let (name, home) = (field(0).map(String::from), field(5).map(String::from));
        Some(Self { uid, gid, groups: groups.map(Gid::from_raw).collect(), name, home })
    }

    /// Changes the calling thread alone, and does not allocate, so a child can call it before exec.
    /// With `saved_uid` 0 the thread has no capabilities, but can become root again.
    pub fn assume(&self, saved_uid: u32) -> rustix::io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, Uid::from_raw(saved_uid))
    }
}

impl User {
    /// None for the guest's own user.
    pub fn account(&self) -> Option<&Account> {
        self.0.as_deref()
    }

    pub fn uid(&self) -> u32 {
        self.account().map_or_else(|| geteuid().as_raw(), |account| account.uid)
    }

    /// Does `work` on this thread, while the kernel checks every access as this user.
    pub fn act<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let Some(account) = self.account() else { return Ok(work()) };
        let _restore = Restore { gid: getegid(), groups: rustix::process::getgroups()? };
        account.assume(0)?;
        IS_SWITCHED.set(account.uid != 0);
        Ok(work())
    }

    /// Gives the user a pipe or a terminal, so that its command can open /dev/stdout.
    pub fn give(&self, file: impl AsFd) {
        if let Some(account) = self.account() {
            // Only reopening needs it, so a kernel that refuses still runs the command.
            let _ = fchown(file, Some(Uid::from_raw(account.uid)), None);
        }
    }
}

/// Of two names for one number, the first counts.
pub fn names_by_uid() -> HashMap<u32, String> {
    let mut names = HashMap::new();
    for entry in entries(&read_table("/etc/passwd")) {
        let name = &entry[0][..entry[0].floor_char_boundary(MAX_NAME_BYTES)];
        names.entry(parse_id(entry[2]).unwrap_or_default()).or_insert_with(|| name.to_owned());
    }
    names
}

/// Whether this thread acts as a user who has fewer rights than the guest.
pub fn is_switched() -> bool {
    IS_SWITCHED.get()
}

/// Whether this process can give a file to another user, and still write to it.
pub fn can_set_owners() -> bool {
    let needed = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
}

/// Makes the thread root again, also after a panic.
struct Restore {
    gid: Gid,
    groups: Vec<Gid>,
}

impl Drop for Restore {
    fn drop(&mut self) {
        IS_SWITCHED.set(false);
        set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)
            .and_then(|()| set_thread_res_gid(self.gid, self.gid, self.gid))
            .and_then(|()| set_thread_groups(&self.groups))
            .expect("the saved user id is root's");
    }
}

/// Empty if it cannot be read. A named pipe in its place does not block.
fn read_table(path: &str) -> String {
    let mut bytes = Vec::new();
    if let Ok(file) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        let _ = file.take(MAX_TABLE_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The lines of /etc/passwd or /etc/group. Each has at least a name, a password and a number.
fn entries(table: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = table.lines().map(|line| line.split(':').collect::<Vec<_>>());
    lines.filter(|fields| fields.get(2).is_some_and(|id| parse_id(id).is_some()))
}

fn find_entry<'a>(table: &'a str, key: &str) -> Option<Vec<&'a str>> {
    entries(table).find(|fields| !key.is_empty() && (fields[0] == key || fields[2] == key))
}

/// To the kernel the largest number means "leave it as it is".
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded::seeded;

    const PASSWD: &str = "# users\n\napp:x:1000:100::/home/app:/bin/sh\r\n";
    const GROUPS: &str = "staff:x:50:other,app\r\napps:x:60:apps\nbroken\n";

    #[test]
    fn a_user_is_found_by_name_or_number_with_its_groups() {
        for (text, expected) in [
            ("app", Some((1000, vec![50, 100]))),
            ("1000", Some((1000, vec![50, 100]))),
            ("1234", Some((1234, vec![0]))),
            ("app:apps", Some((1000, vec![60]))),
            ("7:8", Some((7, vec![8]))),
            ("nobody", None),
            ("app:nogroup", None),
            (":50", None),
            ("4294967295", None),
            ("7:4294967295", None),
        ] {
            let ids = Account::find(text, PASSWD, GROUPS)
                .map(|found| (found.uid, found.groups.iter().map(|gid| gid.as_raw()).collect()));
            assert_eq!(ids, expected, "{text}");
        }
    }

    #[test]
    fn without_the_profile_only_the_guests_own_user_is_allowed() {
        let (users, own) = (Users::default(), geteuid().as_raw());
        assert!(users.resolve(&own.to_string()).unwrap().account().is_none());
        for other in [(own + 1).to_string(), format!("{own}:54321"), "absent".to_owned()] {
            assert_eq!(users.resolve(&other).unwrap_err().reason, ErrorReason::UserNotAllowed);
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn prop_an_account_is_found_after_any_damage(damage in "[:,\\n0-9xé]{0,40}", uid in 0u32..70000) {
            let passwd = format!("{damage}\napp:x:{uid}:5::/h:/bin/sh\n");
            let found = Account::find("app", &passwd, &damage).unwrap();
            prop_assert_eq!((found.uid, found.gid, found.home.as_deref()), (uid, 5, Some("/h")));
        }
    }
}
