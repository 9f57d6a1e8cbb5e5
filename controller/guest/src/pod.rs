//! What the init containers of a Kubernetes pod do, before any of the image's code runs.

use std::{
    env, fs, io,
    net::{IpAddr, SocketAddr, TcpStream},
    os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use sandgate_proto::guest::{NETWORK_REACHABLE, exit_code};

use crate::{install::install, users::can_set_owners};

/// The kubelet copies this file into the pod's status, where every controller reads it.
pub const TERMINATION_LOG: &str = "/dev/termination-log";

/// Within a cluster a handshake takes about a millisecond. The attempts allow for lost packets.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(200);
const ATTEMPTS: usize = 3;

/// Delivers the guest. Then `network` says whether to `ignore`, `report` or `require` that the pod
/// is cut off.
pub fn prepare(directory: &Path, network: &str) -> io::Result<i32> {
    install(directory)?;
    // A network plugin may apply a policy a moment after the pod has started.
    let (patience, code_if_reachable) = match network {
        "ignore" => return Ok(0),
        "report" => (Duration::from_secs(1), 0),
        "require" => (Duration::from_secs(5), exit_code::FAILED),
        _ => return Err(io::Error::other(format!("{network:?} is no network check"))),
    };
    let (server, deadline) = (api_server()?, Instant::now() + patience);
    while (0..ATTEMPTS).any(|_| TcpStream::connect_timeout(&server, ATTEMPT_TIMEOUT).is_ok()) {
        if Instant::now() >= deadline {
            return fs::write(TERMINATION_LOG, NETWORK_REACHABLE).map(|()| code_if_reachable);
        }
        thread::sleep(ATTEMPT_TIMEOUT);
    }
    Ok(0)
}

/// Writes the file that the pod's containers mount as /etc/hosts. A pod's own `hostAliases` refuse
/// names such as `my_db`. `names` are separated by spaces.
pub fn write_hosts(directory: &Path, names: &str) -> io::Result<()> {
    let of_node = fs::read_to_string("/etc/hosts")?;
    let lines: String = names.split(' ').map(|name| format!("127.0.0.1\t{name}\n")).collect();
    fs::write(directory.join("hosts"), format!("{}\n{lines}", of_node.trim_end()))
}

/// The one address that every pod is told of, and can reach unless a policy stops it.
fn api_server() -> io::Result<SocketAddr> {
    let variable = |name| env::var(name).unwrap_or_default();
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST"), variable("KUBERNETES_SERVICE_PORT"));
    // A platform that puts a name in the first variable leaves the address in this one.
    let address =
        host.parse::<IpAddr>().or_else(|_| variable("KUBERNETES_PORT_443_TCP_ADDR").parse());
    match (address, port.parse()) {
        (Ok(address), Ok(port)) => Ok(SocketAddr::new(address, port)),
        _ => Err(io::Error::other("cannot try the network: the API server's address is not set")),
    }
}

/// Makes `copy`, which will be mounted over `original`, hold what the image has there. What the
/// sandbox's user may not read is left out, as are devices, pipes and sockets.
pub fn seed(original: &Path, copy: &Path) -> io::Result<()> {
    let seeded = match fs::metadata(original) {
        Ok(found) if found.is_dir() => copy_directory(original, copy, &found),
        Ok(_) => Err(io::ErrorKind::NotADirectory.into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => fs::create_dir_all(copy),
        Err(error) => Err(error),
    };
    seeded.map_err(|error| {
        io::Error::other(format!(
            "cannot make {} the working directory: {error}",
            original.display()
        ))
    })
}

fn copy_directory(original: &Path, copy: &Path, found: &fs::Metadata) -> io::Result<()> {
    fs::create_dir_all(copy)?;
    for entry in denied_as_none(fs::read_dir(original))?.into_iter().flatten() {
        let entry = entry?;
        denied_as_none(copy_entry(&entry.path(), &copy.join(entry.file_name())))?;
    }
    fs::File::open(copy)?.set_modified(found.modified()?)?;
    fs::set_permissions(copy, fs::Permissions::from_mode(found.permissions().mode() | 0o700))
}

fn copy_entry(original: &Path, copy: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(original)?;
    if found.is_dir() {
        copy_directory(original, copy, &found)?;
    } else if found.is_symlink() {
        symlink(fs::read_link(original)?, copy)?;
    } else if found.is_file() {
        // Build tools go by the time.
        fs::copy(original, copy)?;
        fs::File::open(copy)?.set_modified(found.modified()?)?;
    } else {
        return Ok(());
    }
    if can_set_owners() {
        lchown(copy, Some(found.uid()), Some(found.gid()))?;
    }
    Ok(())
}

fn denied_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        result => result.map(Some),
    }
}
