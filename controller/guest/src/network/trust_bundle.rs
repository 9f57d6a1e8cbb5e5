//! The file of roots that commands trust: the image's own, and the CA for the secrets' hosts.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use sandgate_proto::{Failure, v1::ErrorReason};

use crate::{limits::MAX_ROOTS_FILE_BYTES, users::Users};

/// The variables by which programs find their roots.
pub const VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
];

/// Debian and Alpine, Fedora, openSUSE, and others.
const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Any user can write there, also with a read-only root, and a snapshot leaves it out.
const PATH: &str = "/dev/shm/.sandgate-ca.pem";
/// For a sandbox whose `/dev/shm` is full.
const SPARE_PATH: &str = "/tmp/.sandgate-ca.pem";

/// Returns the bundle's path.
pub fn write(ca: &str, fallback_roots: &str, users: &Users) -> Result<&'static str, Failure> {
    let write = || {
        // Read as the default user, since the workload may have put a link in a file's place.
        let user = users.resolve("").map_err(io::Error::other)?;
        let bundle = user.act(|| bundle(ca, fallback_roots))?;
        create(PATH, &bundle).or_else(|_| create(SPARE_PATH, &bundle))
    };
    write().map_err(|error| {
        let message = format!(
            "secrets: the sandbox's trust bundle fits in neither /dev/shm nor /tmp ({error}): make \
             room there, or give a larger `shm_size`"
        );
        Failure::new(ErrorReason::NoSpace, message)
    })
}

fn bundle(ca: &str, fallback_roots: &str) -> Vec<u8> {
    let system = SYSTEM_ROOTS.iter().find_map(|path| read_roots(path.as_ref()));
    let mut files = BTreeSet::from([system.unwrap_or_else(|| fallback_roots.into())]);
    // The bundle replaces what the image's own variables name.
    let named = VARIABLES.into_iter().filter_map(env::var_os).map(PathBuf::from);
    files.extend(named.filter_map(|path| read_roots(&path)));
    [ca.into()].into_iter().chain(files).collect::<Vec<_>>().join(&b'\n')
}

fn read_roots(path: &Path) -> Option<Vec<u8>> {
    // Without NONBLOCK, opening a pipe would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let found = file.metadata().ok()?;
    if !found.is_file() || !(1..=MAX_ROOTS_FILE_BYTES).contains(&found.len()) {
        return None;
    }
    let mut roots = Vec::new();
    file.take(MAX_ROOTS_FILE_BYTES).read_to_end(&mut roots).ok().map(|_| roots)
}

/// Never follows a link at `path`, and leaves no partial file.
fn create(path: &'static str, contents: &[u8]) -> io::Result<&'static str> {
    let _ = fs::remove_file(path);
    let mut file = File::create_new(path)?;
    let written = file.write_all(contents).and(file.set_permissions(Permissions::from_mode(0o444)));
    written.inspect_err(|_| drop(fs::remove_file(path))).map(|()| path)
}
