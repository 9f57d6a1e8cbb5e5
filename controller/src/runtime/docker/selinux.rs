//! SELinux keeps a container out of most of the host's folders, whatever their permissions are.
//! Sandgate never changes a folder's label, which other programs may depend on.

use std::fs;

use sandgate_proto::{Failure, v1::ErrorReason};

/// It names no path, since the one that was asked for may be a whole home.
pub const REMEDY: &str = "Put the files in a folder of their own, and run `chcon -R -t \
    container_file_t FOLDER` on the engine's machine. Never relabel a whole home or /tmp";

/// Refuses the paths on this machine whose labels are known to be closed to containers.
pub fn check_host_paths(paths: &[String]) -> Result<(), Failure> {
    if fs::read("/sys/fs/selinux/enforce").is_ok_and(|mode| mode.starts_with(b"0")) {
        return Ok(());
    }
    for path in paths {
        let mut label = [0; 256];
        let length = rustix::fs::getxattr(path, "security.selinux", &mut label[..]).unwrap_or(0);
        if let Some(kind) = closed_type(&String::from_utf8_lossy(&label[..length])) {
            let message = format!(
                "volumes: SELinux keeps sandboxes out of {path:?}, whose type is {kind}. {REMEDY}"
            );
            return Err(Failure::new(ErrorReason::StartFailed, message).with("field", "volumes"));
        }
    }
    Ok(())
}

/// A label is `USER:ROLE:TYPE:LEVEL`. These are the types of homes, `/tmp`, `/srv` and new
/// top-level directories.
fn closed_type(label: &str) -> Option<&str> {
    const CLOSED: [&str; 8] = [
        "user_home_t",
        "user_home_dir_t",
        "admin_home_t",
        "home_root_t",
        "user_tmp_t",
        "tmp_t",
        "var_t",
        "default_t",
    ];
    label.split(':').nth(2).filter(|kind| CLOSED.contains(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_type_that_is_known_to_be_closed_is_refused() {
        assert_eq!(closed_type("unconfined_u:object_r:user_home_t:s0\0"), Some("user_home_t"));
        for open in ["system_u:object_r:container_file_t:s0:c1,c2", "u:r:nfs_t:s0", "unlabeled", ""]
        {
            assert_eq!(closed_type(open), None, "{open}");
        }
    }
}
