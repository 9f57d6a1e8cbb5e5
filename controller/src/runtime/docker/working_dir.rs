//! Gives the sandbox's user a working directory and an account. The guest cannot do this, because
//! the guest has no more rights than that user.

use std::path::Path;

use bollard::models::HostConfig;
use sandgate_proto::{Failure, guest::UNLISTED_USER_NAME};

use super::{
    Docker,
    archive::{Archive, FileOwner},
    builds,
    errors::EngineResult,
    helper,
};
use crate::runtime::Container;

pub fn is_root(user: &str) -> bool {
    matches!(user.split(':').next(), Some("" | "0" | "root"))
}

impl Docker {
    /// Leaves an existing directory as it is, unless that is one of the sandbox's own volumes.
    pub(super) async fn prepare_working_dir(&self, container: &Container) -> Result<(), Failure> {
        let (id, record) = (&container.container_id, &container.record);
        if is_root(&record.user) {
            return Ok(());
        }
        let owner = self.resolve_user(id, &record.user).await?;
        self.add_missing_account(container, owner).await?;
        if record.own_volumes.contains(&record.working_dir) {
            return self.set_volume_owner(container, owner).await;
        }
        let dir = Path::new(&record.working_dir);
        for parent in dir.ancestors() {
            let parent_text = parent.to_string_lossy();
            if parent == Path::new("/") || self.exists(id, &parent_text).await? {
                let missing = dir.strip_prefix(parent).unwrap_or(dir).to_string_lossy();
                if missing.is_empty() || missing.split('/').any(|name| name == "..") {
                    break;
                }
                return self
                    .upload(id, &parent_text, Archive::new().directory(&missing, owner))
                    .await;
            }
        }
        Ok(())
    }

    /// An archive can set a directory's owner only from the directory above, since engines skip an
    /// entry for the destination itself.
    async fn set_volume_owner(
        &self,
        container: &Container,
        owner: FileOwner,
    ) -> Result<(), Failure> {
        let (id, record) = (&container.container_id, &container.record);
        if self.host.is_podman {
            // At the first start, Podman gives a volume the owner of the directory that it hides.
            let dir = record.working_dir.trim_start_matches('/');
            if dir.is_empty() || dir.split('/').any(|name| name == "..") {
                return Ok(());
            }
            return self.upload(id, "/", Archive::new().directory(dir, owner)).await;
        }
        // Docker refuses an upload to a read-only root, so a helper with a writable root takes it.
        let mounts = self.inspect(id).await?.and_then(|details| details.mounts);
        let is_working_dir = |target: &str| Path::new(target) == Path::new(&record.working_dir);
        let volume = (mounts.into_iter().flatten())
            .find(|mount| mount.destination.as_deref().is_some_and(is_working_dir))
            .and_then(|mount| mount.name)
            .ok_or_else(|| record.id.not_found())?;
        let dir_name = helper::unused_dir_name();
        let host_config = HostConfig {
            mounts: Some(vec![helper::volume_mount(&volume, &dir_name)]),
            // If the sandbox is removed first, its anonymous volumes then go with the helper.
            volumes_from: Some(vec![id.clone()]),
            ..Default::default()
        };
        let spec = &record.requested_spec;
        // The platform with which the sandbox was created. For a snapshot, that is the image's mark.
        let platform = if record.runs_snapshot() {
            builds::platform_of(&self.image(&container.image_id).await?.unwrap_or_default(), "")
        } else {
            spec.platform.clone()
        };
        let body = self.helpers.body(&container.image_id, host_config);
        let archive = Archive::new().directory(&dir_name, owner);
        let upload = |api, helper: String| async move { archive.upload(&api, &helper, "/").await };
        let uploaded = self.helpers.run(body, &platform, upload).await;
        uploaded.or_start_failed("give the working directory to the user")
    }

    /// `whoami`, ssh and git fail for a number that /etc/passwd does not list.
    async fn add_missing_account(
        &self,
        container: &Container,
        owner: FileOwner,
    ) -> Result<(), Failure> {
        let (id, record) = (&container.container_id, &container.record);
        let spec = &record.requested_spec;
        let mut mounts =
            spec.volumes.iter().map(|volume| &volume.target).chain(&record.own_volumes);
        if !record.user.starts_with(|first: char| first.is_ascii_digit())
            || spec.read_only_root
            || mounts.any(|target| Path::new("/etc/passwd").starts_with(target))
        {
            return Ok(());
        }
        let (passwd, FileOwner { uid, gid }) = (self.read_text(id, "/etc/passwd").await?, owner);
        let is_listed = passwd.lines().any(|line| line.split(':').nth(2) == Some(&uid.to_string()));
        // A file that could not be read whole and exactly must not be written back.
        if is_listed || !passwd.ends_with('\n') || passwd.contains(char::REPLACEMENT_CHARACTER) {
            return Ok(());
        }
        let passwd = format!(
            "{passwd}{UNLISTED_USER_NAME}:x:{uid}:{gid}:{UNLISTED_USER_NAME}:/tmp:/bin/sh\n"
        );
        self.upload(id, "/etc", Archive::new().data_file("passwd", passwd.as_bytes())).await
    }

    pub(super) async fn resolve_user(&self, id: &str, user: &str) -> Result<FileOwner, Failure> {
        if let Some(owner) = resolve(user, "", "").filter(|_| user.contains(':')) {
            return Ok(owner);
        }
        let passwd = self.read_text(id, "/etc/passwd").await?;
        let groups = if user.contains(':') {
            self.read_text(id, "/etc/group").await?
        } else {
            String::new()
        };
        resolve(user, &passwd, &groups).ok_or_else(|| {
            Failure::invalid(
                "user",
                format!("the image has no user {user:?}: give a number, or another name"),
            )
        })
    }
}

/// Reads `USER[:GROUP]` as a container runtime does. A numeric user with no entry has group 0.
fn resolve(text: &str, passwd: &str, groups: &str) -> Option<FileOwner> {
    let (user, group) =
        text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
    let (uid, own_gid) = look_up(passwd, if user.is_empty() { "0" } else { user })?;
    let gid = match group {
        Some(group) => look_up(groups, group)?.0,
        None => own_gid,
    };
    Some(FileOwner { uid, gid })
}

/// The third and fourth fields of the entry that has this name or number.
fn look_up(table: &str, key: &str) -> Option<(u64, u64)> {
    let entry = table.lines().map(|line| line.split(':').collect::<Vec<_>>()).find_map(|fields| {
        let number = *fields.get(2).filter(|number| fields[0] == key || **number == key)?;
        let group = fields.get(3).and_then(|group| group.parse().ok());
        Some((number.parse().ok()?, group.unwrap_or(0)))
    });
    entry.or_else(|| Some((key.parse().ok()?, 0)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_user_resolves_by_name_or_number() {
        let (passwd, groups) =
            ("# users\n\napp:x:1000:100::/home/app:/bin/sh\r\n", "staff:x:50:app\n");
        for (user, expected) in [
            ("app", Some((1000, 100))),
            ("1000", Some((1000, 100))),
            ("1234", Some((1234, 0))),
            ("app:staff", Some((1000, 50))),
            ("7:8", Some((7, 8))),
            ("nobody", None),
            ("app:nogroup", None),
        ] {
            let owner = resolve(user, passwd, groups);
            assert_eq!(owner.map(|owner| (owner.uid, owner.gid)), expected, "{user}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_an_entry_is_found_after_any_damage(damage in "[:\\n0-9xé]{0,40}", uid in 0u64..70000) {
            let passwd = format!("{damage}\napp:x:{uid}:5::/:/bin/sh\n");
            prop_assert_eq!(resolve("app", &passwd, ""), Some(FileOwner { uid, gid: 5 }));
        }
    }
}
