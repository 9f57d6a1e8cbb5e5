//! The guest's own file: copied into a pod, and removed from an adopted container.

use std::{env, fs, io, os::unix::fs::PermissionsExt, path::Path, process};

const FILE_NAME: &str = "sandgate-guest";

pub fn install(directory: &Path) -> io::Result<()> {
    // By a rename, since an earlier copy may be running.
    let draft = directory.join(format!(".{FILE_NAME}.{}", process::id()));
    fs::create_dir_all(directory)
        .and_then(|()| fs::copy("/proc/self/exe", &draft))
        .and_then(|_| fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&draft, directory.join(FILE_NAME)))
        .map_err(|error| {
            let _ = fs::remove_file(&draft);
            io::Error::other(format!("cannot install into {}: {error}", directory.display()))
        })
}

pub fn uninstall() -> io::Result<()> {
    let file = env::current_exe()?;
    fs::remove_file(&file)?;
    // A directory that was made for the guest goes too, if nothing else is in it.
    let is_ours = |directory: &&Path| {
        directory.file_name().is_some_and(|name| name.to_string_lossy().contains("sandgate"))
    };
    if let Some(directory) = file.parent().filter(is_ours) {
        let _ = fs::remove_dir(directory);
    }
    Ok(())
}
