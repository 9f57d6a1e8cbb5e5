//! The directory that holds an installation's keys. Several controllers may share one.

use std::{
    env,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::{disk, model::Installation};

const VERSION: &str = "1";
const MIN_SECRET_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("neither XDG_STATE_HOME nor HOME is set; name a directory with --state-dir")]
    NoDefault,
    #[error(
        "{} has the layout {found:?}, and this release reads layout {VERSION}; use the release \
         that wrote it, or another --state-dir",
        path.display()
    )]
    Version { path: PathBuf, found: String },
    #[error(
        "the installation key in {} is shorter than {MIN_SECRET_BYTES} bytes; make one with \
         `openssl rand -hex 32`",
        .0.display()
    )]
    ShortKey(PathBuf),
    #[error(transparent)]
    Disk(#[from] disk::Error),
}

pub struct StateDir(PathBuf);

impl StateDir {
    /// Opens `path`, or else the default directory. Creates the directory at first use.
    pub fn open(path: Option<&Path>) -> Result<Self, Error> {
        let path = path.map(Path::to_owned).or_else(default_path).ok_or(Error::NoDefault)?;
        let path = path::absolute(&path).map_err(|error| disk::Error::new("find", &path, error))?;
        disk::create_dir(&path, 0o700)?;
        if let Err(error) = make_private_if_empty(&path) {
            // A mounted volume often belongs to another user. The key files are private anyway.
            tracing::debug!(%error, "the state directory keeps its mode");
        }

        let current = format!("{VERSION}\n");
        let found = disk::read_or_create(&path.join("version"), current.as_bytes(), disk::PUBLIC)?;
        let found = String::from_utf8_lossy(&found).trim().to_owned();
        if found != VERSION {
            return Err(Error::Version { path, found });
        }
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn client_config(&self) -> PathBuf {
        self.0.join("client.toml")
    }

    /// Takes the key from `key_file`, which replicas share, or else from this directory.
    pub fn installation(&self, key_file: Option<&Path>) -> Result<Installation, Error> {
        let own = self.0.join("installation-key");
        let secret = match key_file {
            Some(path) => disk::read(path)?,
            None => {
                let fresh = hex::encode(rand::random::<[u8; 32]>()) + "\n";
                disk::read_or_create(&own, fresh.as_bytes(), disk::PRIVATE)?
            }
        };
        let key = key_from(&secret).ok_or_else(|| Error::ShortKey(key_file.unwrap_or(&own).into()));
        Ok(Installation::new(key?))
    }

    /// For operators and scripts, which find the installation's containers by this label.
    pub fn record_installation_id(&self, id: &str) -> Result<(), Error> {
        let line = format!("{id}\n");
        Ok(disk::replace(&self.0.join("installation-id"), line.as_bytes(), disk::PUBLIC)?)
    }
}

fn default_path() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")));
    Some(base?.join("sandgate"))
}

/// An empty directory was made for Sandgate. A directory with other files keeps its mode.
fn make_private_if_empty(path: &Path) -> io::Result<()> {
    if fs::read_dir(path)?.next().is_none() {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Trims the text, so that a line ending from an editor or `echo` does not change the key.
fn key_from(secret: &[u8]) -> Option<[u8; 32]> {
    let secret = match str::from_utf8(secret) {
        Ok(text) => text.trim_start_matches('\u{feff}').trim().as_bytes(),
        Err(_) => secret,
    };
    (secret.len() >= MIN_SECRET_BYTES).then(|| Sha256::digest(secret).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_the_same_however_its_file_was_saved() {
        let secret = "0123456789abcdef0123456789abcdef";
        let key = key_from(secret.as_bytes()).unwrap();
        assert_eq!(key_from(format!("\u{feff}{secret}\r\n\r\n").as_bytes()), Some(key));
        assert_ne!(key_from(secret.to_uppercase().as_bytes()), Some(key));
        assert_eq!(key_from(format!("{}\n", &secret[1..]).as_bytes()), None);
        assert!(key_from(&[[0xff; 31].as_slice(), b"\n"].concat()).is_some());
    }

    #[test]
    fn a_copy_of_the_key_gives_the_same_installation() {
        let dir = tempfile::tempdir().unwrap();
        let open = |name| StateDir::open(Some(&dir.path().join(name))).unwrap();
        let (first, second) = (open("first"), open("second"));
        let id = first.installation(None).unwrap().id().to_owned();
        let key_file = first.path().join("installation-key");
        assert_eq!(second.installation(Some(&key_file)).unwrap().id(), id);
        assert_ne!(second.installation(None).unwrap().id(), id);
    }

    #[test]
    fn a_later_layout_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("version"), "2\n").unwrap();
        assert!(matches!(StateDir::open(Some(dir.path())), Err(Error::Version { .. })));
    }

    #[test]
    fn only_an_empty_directory_is_closed_to_others() {
        for (neighbour, mode) in [(None, 0o700), (Some("notes.txt"), 0o755)] {
            let dir = tempfile::tempdir().unwrap();
            fs::set_permissions(dir.path(), Permissions::from_mode(0o755)).unwrap();
            if let Some(name) = neighbour {
                fs::write(dir.path().join(name), "").unwrap();
            }
            StateDir::open(Some(dir.path())).unwrap();
            assert_eq!(dir.path().metadata().unwrap().permissions().mode() & 0o777, mode);
        }
    }
}
