//! Where the server's certificates come from, and how they stay current.

use std::{
    error::Error,
    net::{Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use super::watched_files::WatchedFiles;
use crate::{
    access::ADMINISTRATOR,
    config::{self, Tls},
    model::Identity,
    pki::{self, Address, Authority, ClientFolder, Host, Pem, Readers, Trust, Validity},
    state_dir::StateDir,
};

/// The wait after a failed renewal.
const RETRY_DELAY: Duration = Duration::from_secs(30);

pub enum Credentials {
    BuiltIn(Box<BuiltIn>),
    /// The files of the CA, the certificate and the key.
    Operator(Box<WatchedFiles<3>>),
}

/// How clients on this machine find the controller.
pub struct LocalAccess {
    pub listen: Host,
    pub endpoint: Address,
    pub client_config: PathBuf,
}

impl Credentials {
    /// With the built-in CA, this also writes the clients' certificates.
    pub fn open(
        tls: Tls,
        folders: Vec<config::ClientFolderSettings>,
        state: &StateDir,
        local: LocalAccess,
    ) -> Result<(Self, Trust), Box<dyn Error>> {
        let (mut hosts, validity) = match tls {
            Tls::BuiltIn { san, valid_for } => (san, valid_for),
            Tls::Operator { ca, cert, key } => {
                let files = WatchedFiles::new([ca, cert, key]);
                let trust = operator_trust(&files)?;
                return Ok((Self::Operator(Box::new(files)), trust));
            }
        };
        let clients = clients(folders, state, &local)?;

        let loopback = [
            Host::Name("localhost".to_owned()),
            Host::Ip(Ipv4Addr::LOCALHOST.into()),
            Host::Ip(Ipv6Addr::LOCALHOST.into()),
        ];
        let listen =
            Some(local.listen).filter(|host| !matches!(host, Host::Ip(ip) if ip.is_unspecified()));
        let dialled = clients.iter().map(|client| client.endpoint.host.clone());
        for host in loopback.into_iter().chain(listen).chain(dialled) {
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }

        let now = SystemTime::now();
        let authority = Authority::open(state.path(), now)?;
        let trust = authority.trust(&hosts, validity, now)?;
        let mut renew_at = validity.renewal_time(trust.expires_at());
        for client in &clients {
            renew_at = renew_at.min(client.folder.ensure_current(&authority, validity, now)?);
        }
        Ok((
            Self::BuiltIn(Box::new(BuiltIn { authority, hosts, validity, clients, renew_at })),
            trust,
        ))
    }

    pub fn write_client_configs(&self) -> Result<(), pki::Error> {
        let Self::BuiltIn(built_in) = self else { return Ok(()) };
        let write =
            |client: &ManagedClient| client.folder.write_config(&client.config, &client.endpoint);
        built_in.clients.iter().try_for_each(write)
    }

    /// Reloads or renews the certificates. Returns None if nothing changed. This blocks the thread.
    pub fn refresh(&mut self) -> Option<Result<Trust, Box<dyn Error>>> {
        match self {
            Self::Operator(files) => files.refresh().then(|| operator_trust(files)),
            Self::BuiltIn(built_in) => {
                let now = SystemTime::now();
                (now >= built_in.renew_at).then(|| Ok(built_in.renew(now)?))
            }
        }
    }
}

/// A client whose certificate the controller renews.
struct ManagedClient {
    folder: ClientFolder,
    config: PathBuf,
    endpoint: Address,
}

/// The administrator, and the clients that the config lists.
fn clients(
    folders: Vec<config::ClientFolderSettings>,
    state: &StateDir,
    local: &LocalAccess,
) -> Result<Vec<ManagedClient>, Box<dyn Error>> {
    let (identity, dir) = (Identity::parse(ADMINISTRATOR)?, state.path().join("admin"));
    let mut clients = vec![ManagedClient {
        folder: ClientFolder { identity, dir, readers: Readers::Owner },
        config: local.client_config.clone(),
        endpoint: local.endpoint.clone(),
    }];
    for config::ClientFolderSettings { identity, dir, readable_by, endpoint } in folders {
        // Whoever gets an overlapping folder could read the CA's key, or another client's key.
        if clients
            .iter()
            .any(|other| other.folder.dir.starts_with(&dir) || dir.starts_with(&other.folder.dir))
        {
            Err(format!(
                "client_folders: {} overlaps the state directory or another folder; give \
                 {identity} a folder of its own",
                dir.display()
            ))?;
        }
        let folder = ClientFolder { identity, dir, readers: readable_by };
        let endpoint = endpoint.unwrap_or_else(|| local.endpoint.clone());
        clients.push(ManagedClient { config: folder.config_path(), folder, endpoint });
    }
    Ok(clients)
}

fn operator_trust(files: &WatchedFiles<3>) -> Result<Trust, Box<dyn Error>> {
    let contents = files.contents()?;
    let [ca, cert, key] = [0, 1, 2].map(|n| Pem { path: &files.paths[n], contents: &contents[n] });
    Ok(Trust::new(ca, cert, key, SystemTime::now())?)
}

pub struct BuiltIn {
    authority: Authority,
    hosts: Vec<Host>,
    validity: Validity,
    clients: Vec<ManagedClient>,
    /// When the first of the certificates needs renewal.
    renew_at: SystemTime,
}

impl BuiltIn {
    /// If a file cannot be written, the other files and the server's certificate still get renewed.
    fn renew(&mut self, now: SystemTime) -> Result<Trust, pki::Error> {
        let retry = |error: pki::Error| {
            tracing::error!(%error, "certificate not renewed");
            now + RETRY_DELAY
        };
        self.renew_at = now + RETRY_DELAY;
        let authority_retry_at = self.authority.renew(now).err().map(retry);
        let trust = self.authority.trust(&self.hosts, self.validity, now)?;
        let renew_client = |client: &ManagedClient| {
            client.folder.ensure_current(&self.authority, self.validity, now).unwrap_or_else(retry)
        };
        let others = self.clients.iter().map(renew_client).chain(authority_retry_at);
        self.renew_at =
            others.fold(self.validity.renewal_time(trust.expires_at()), SystemTime::min);
        Ok(trust)
    }
}
