//! Notices when files change.
//!
//! It compares contents, since times and inodes mislead: editors rename, and Kubernetes swaps a
//! link two directories up.

use std::{path::PathBuf, thread, time::Duration};

use crate::disk;

/// A change counts once it has stood this long. A file that is rewritten in place is empty for
/// a moment, and an empty policy would cut every stream.
const SETTLE: Duration = Duration::from_millis(100);

/// The files' contents, or why one cannot be read.
pub type Contents<const N: usize> = Result<[Vec<u8>; N], String>;

pub struct Watched<const N: usize> {
    pub paths: [PathBuf; N],
    seen: Contents<N>,
}

impl<const N: usize> Watched<N> {
    pub fn new(paths: [PathBuf; N]) -> Self {
        Self { seen: read(&paths), paths }
    }

    pub fn contents(&self) -> Result<&[Vec<u8>; N], String> {
        self.seen.as_ref().map_err(String::clone)
    }

    /// Reads the files again, and says whether `contents` are now others. It blocks.
    pub fn refresh(&mut self) -> bool {
        let found = read(&self.paths);
        if found == self.seen {
            return false;
        }
        thread::sleep(SETTLE);
        let has_settled = read(&self.paths) == found;
        if has_settled {
            self.seen = found;
        }
        has_settled
    }
}

fn read<const N: usize>(paths: &[PathBuf; N]) -> Contents<N> {
    let mut contents = [const { Vec::new() }; N];
    for (path, slot) in paths.iter().zip(&mut contents) {
        *slot = disk::read(path).map_err(|error| error.to_string())?;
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
        let mut watched = Watched::new([path.clone()]);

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
