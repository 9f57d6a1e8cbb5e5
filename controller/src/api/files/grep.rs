//! Grep, whose `exclude_dirs` and `include_git` a guest of release df9ff22 would ignore.

use sandgate_proto::{
    Failure,
    v1::{GrepRequest, GrepResponse, Truncation},
};
use tonic::Status;
use wildmatch::WildMatch;

use crate::api::{
    limits::{FILE_CALL_TIMEOUT, MAX_EXCLUDED_DIRS, MAX_FILE_NAME_BYTES},
    relay::Relay,
};

pub async fn grep(relay: &Relay, request: GrepRequest) -> Result<GrepResponse, Status> {
    check_names(&request.exclude_dirs)?;
    if relay.old_guest().is_none() {
        return relay.call(FILE_CALL_TIMEOUT, relay.files().grep(request)).await;
    }
    // The matches that will be dropped must not use up `max_count`.
    let max_count = request.max_count.filter(|_| request.exclude_dirs.is_empty());
    let wider = GrepRequest { max_count, ..request.clone() };
    let mut found = relay.call(FILE_CALL_TIMEOUT, relay.files().grep(wider)).await?;
    if request.include_git {
        // An old guest always leaves out `.git`, and does not say whether it met one.
        found.set_truncation(Truncation::Unreadable);
    }
    Ok(narrow(found, &request))
}

fn check_names(names: &[String]) -> Result<(), Failure> {
    let is_name =
        |name: &str| (1..=MAX_FILE_NAME_BYTES).contains(&name.len()) && !name.contains('/');
    let problem = if names.len() > MAX_EXCLUDED_DIRS {
        format!("give at most {MAX_EXCLUDED_DIRS} names")
    } else if !names.iter().all(|name| is_name(name)) {
        format!("give each directory's own name, of 1 to {MAX_FILE_NAME_BYTES} bytes with no `/`")
    } else {
        return Ok(());
    };
    Err(Failure::invalid("exclude_dirs", problem))
}

/// Applies the request's `exclude_dirs` and `max_count` to the result of a search without them.
fn narrow(mut found: GrepResponse, request: &GrepRequest) -> GrepResponse {
    let excluded: Vec<_> = request.exclude_dirs.iter().map(|name| WildMatch::new(name)).collect();
    let top = if request.path.is_empty() { "." } else { &request.path };
    found.matches.retain(|found| {
        let below = found.path.strip_prefix(top).unwrap_or_default();
        let mut directories = below.rsplit('/').skip(1).filter(|name| !name.is_empty());
        !directories.any(|name| excluded.iter().any(|excluded| excluded.matches(name)))
    });
    if let Some(max_count) = request.max_count.filter(|&max| max < found.matches.len() as u64) {
        found.matches.truncate(max_count as usize);
        found.set_truncation(found.truncation().max(Truncation::Budget));
    }
    found
}

#[cfg(test)]
mod tests {
    use sandgate_proto::v1::GrepMatch;

    use super::*;

    fn narrowed(top: &str, paths: &[&str], max_count: Option<u64>) -> (Vec<String>, Truncation) {
        let matches =
            paths.iter().map(|&path| GrepMatch { path: path.into(), ..Default::default() });
        let found = GrepResponse { matches: matches.collect(), ..Default::default() };
        let exclude_dirs = vec!["out".into(), ".*".into()];
        let request =
            GrepRequest { path: top.into(), exclude_dirs, max_count, ..Default::default() };
        let found = narrow(found, &request);
        (found.matches.iter().map(|found| found.path.clone()).collect(), found.truncation())
    }

    #[test]
    fn only_a_directory_below_the_path_is_excluded() {
        assert_eq!(narrowed("", &["./.d/a", "./d/out", "./d/out/a"], None).0, ["./d/out"]);
        assert_eq!(narrowed("/out/", &["/out/a", "/out/out/a"], None).0, ["/out/a"]);
        assert_eq!(narrowed("out/file", &["out/file"], None).0, ["out/file"]);
    }

    #[test]
    fn only_the_matches_that_stay_are_counted() {
        let paths = ["/a", "/out/a", "/z"];
        assert_eq!(narrowed("/", &paths, Some(2)).1, Truncation::Unspecified);
        assert_eq!(narrowed("/", &paths, Some(1)), (vec!["/a".into()], Truncation::Budget));
    }

    #[test]
    fn what_is_no_name_is_refused() {
        assert!(check_names(&vec!["x".repeat(MAX_FILE_NAME_BYTES); MAX_EXCLUDED_DIRS]).is_ok());
        assert!(check_names(&vec!["x".into(); MAX_EXCLUDED_DIRS + 1]).is_err());
        for name in ["", "a/b", &"x".repeat(MAX_FILE_NAME_BYTES + 1)] {
            assert!(check_names(&[name.into()]).is_err(), "{name}");
        }
    }
}
