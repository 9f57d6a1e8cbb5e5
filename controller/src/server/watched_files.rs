//! Notices when files change.
//!
//! It compares contents, because times and inodes are unreliable: editors replace files by
//! renaming, and Kubernetes swaps a symbolic link in a parent directory.

use std::{path::PathBuf, thread, time::Duration};

use crate::disk;

/// A change counts only if the contents then stay the same for this long. A file that is rewritten
/// in place is incomplete for a moment, and an incomplete policy could end calls.
const DEBOUNCE: Duration = Duration::from_millis(100);

/// The files' contents, or why one cannot be read.
pub type Contents<const N: usize> = Result<[Vec<u8>; N], String>;

pub struct WatchedFiles<const N: usize> {
    pub paths: [PathBuf; N],
    seen: Contents<N>,
}

impl<const N: usize> WatchedFiles<N> {
    pub fn new(paths: [PathBuf; N]) -> Self {
        Self { seen: read(&paths), paths }
    }

    pub fn contents(&self) -> Result<&[Vec<u8>; N], String> {
        self.seen.as_ref().map_err(String::clone)
    }

    /// Reads the files again, and returns whether `contents` changed. This blocks the thread.
    pub fn refresh(&mut self) -> bool {
        let found = read(&self.paths);
        if found == self.seen {
            return false;
        }
        thread::sleep(DEBOUNCE);
        let is_stable = read(&self.paths) == found;
        if is_stable {
            self.seen = found;
        }
        is_stable
    }
}

fn read<const N: usize>(paths: &[PathBuf; N]) -> Contents<N> {
    let mut contents = [const { Vec::new() }; N];
    for (path, content) in paths.iter().zip(&mut contents) {
        *content = disk::read(path).map_err(|error| error.to_string())?;
    }
    Ok(contents)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_change_is_reported_once_and_a_rewrite_of_the_same_bytes_never() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("policy.toml");
        fs::write(&path, "old").unwrap();
        let mut watched = WatchedFiles::new([path.clone()]);

        fs::write(&path, "old").unwrap();
        assert!(!watched.refresh());
        fs::write(&path, "new").unwrap();
        assert_eq!([watched.refresh(), watched.refresh()], [true, false]);
        assert_eq!(watched.contents().unwrap(), &[b"new"]);
        fs::remove_file(&path).unwrap();
        assert_eq!([watched.refresh(), watched.refresh()], [true, false]);
        assert!(watched.contents().unwrap_err().contains("policy.toml"));
    }
}
